#!/usr/bin/env bash
# Creates hook's topics with kafka-topics.sh, for clusters where hook may not create them itself.
# Topics that exist are left as they are. ../SKILL.md explains the variables.
#
#   SOURCES="github linear myservice" KAFKA_BROKERS=kafka:9092 ./create-hook-topics.sh
set -euo pipefail

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

MIB=$((1024 * 1024))
DAY_MS=$((24 * 3600 * 1000))

: "${KAFKA_BROKERS:=127.0.0.1:9092}"
: "${KAFKA_TOPICS:=kafka-topics.sh}"
: "${TOPIC_PREFIX:=webhooks}"
: "${OUTPUT_TOPIC:=$TOPIC_PREFIX.core}"
: "${PARTITIONS:=3}"
: "${RETENTION_DAYS:=7}"
: "${MAX_BODY_MIB:=25}"

read -ra sources <<<"${SOURCES:-}"
((${#sources[@]})) || die 'name the sources, as in SOURCES="github linear myservice"'
for source in "${sources[@]}"; do
  [[ $source =~ ^[[:lower:][:digit:]-]+$ ]] || die "$source: a source's name is lower-case letters, digits and -"
  [[ $source != core && $source != dlq ]] || die "$source is reserved, and cannot name a source"
done
for name in PARTITIONS RETENTION_DAYS MAX_BODY_MIB ${REPLICATION_FACTOR:+REPLICATION_FACTOR}; do
  [[ ${!name} =~ ^[1-9][0-9]*$ ]] || die "$name must be a positive whole number, not ${!name}"
done

read -ra kafka_topics <<<"$KAFKA_TOPICS"
command -v "${kafka_topics[0]}" >/dev/null ||
  die "${kafka_topics[0]} not found; put Kafka's bin directory on PATH, or set KAFKA_TOPICS"
kafka_topics+=(--bootstrap-server "$KAFKA_BROKERS" ${COMMAND_CONFIG:+--command-config "$COMMAND_CONFIG"})

existing=$("${kafka_topics[@]}" --list) || die "cannot list the topics at $KAFKA_BROKERS: $existing"
replicas=${REPLICATION_FACTOR:-3}

# create TOPIC SETTING...
create() {
  local topic=$1 setting output
  if grep -qxF -- "$topic" <<<"$existing"; then
    echo "exists   $topic"
    return
  fi
  local options=(--partitions "$PARTITIONS" --replication-factor "$replicas")
  # A broker-wide size cap would delete records before their time.
  for setting in "${@:2}" retention.bytes=-1 "min.insync.replicas=$((replicas < 3 ? 1 : 2))"; do
    options+=(--config "$setting")
  done
  if output=$("${kafka_topics[@]}" --create --if-not-exists --topic "$topic" "${options[@]}" 2>&1); then
    echo "created  $topic (partitions: $PARTITIONS, replicas: $replicas)"
  elif [[ -z ${REPLICATION_FACTOR:-} && $replicas -gt 1 && $output == *InvalidReplicationFactor* ]]; then
    # kafka-topics.sh cannot count brokers, so this is how a small cluster shows itself.
    replicas=$((replicas - 1))
    create "$@"
  else
    die "cannot create $topic: $output"
  fi
}

# An envelope may hold a body both decoded and in base64, and the later topics add headers to it.
source_size=$(((3 * MAX_BODY_MIB + 1) * MIB))
size=$((source_size + MIB))

# create_log TOPIC RECORD_SIZE DAYS
create_log() {
  create "$1" "max.message.bytes=$2" cleanup.policy=delete "retention.ms=$(($3 * DAY_MS))"
}

# Small segments that are cleaned early keep a restore short, but one must hold the largest record.
create_state() {
  create "$1" "max.message.bytes=$size" cleanup.policy=compact \
    segment.ms=3600000 "segment.bytes=$((size > 64 * MIB ? size : 64 * MIB))" min.cleanable.dirty.ratio=0.1
}

for source in "${sources[@]}"; do
  create_log "$TOPIC_PREFIX.$source" "$source_size" "$RETENTION_DAYS"
done
create_log "$OUTPUT_TOPIC" "$size" "$RETENTION_DAYS"
create_log "$TOPIC_PREFIX.sys.outcomes" "$size" "$RETENTION_DAYS"
create_log "$TOPIC_PREFIX.dlq" "$size" 30
create_state "$TOPIC_PREFIX.sys.relay.$OUTPUT_TOPIC"
create_state "$TOPIC_PREFIX.sys.deliver"
create_log "$TOPIC_PREFIX.sys.attempts" "$size" 30
create_log "$TOPIC_PREFIX.sys.replay-queue" "$size" "$RETENTION_DAYS"

PARTITIONS=1
create_state "$TOPIC_PREFIX.sys.endpoints"
create_state "$TOPIC_PREFIX.sys.health"
create_log "$TOPIC_PREFIX.sys.alerts" "$size" "$RETENTION_DAYS"
create_log "$TOPIC_PREFIX.sys.replays" "$size" 30
create_log "$TOPIC_PREFIX.sys.reports" "$size" "$RETENTION_DAYS"
