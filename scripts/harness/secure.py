"""One broker under a private CA, with an authorizer and a listener for each way of signing in."""

import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from confluent_kafka import admin

from harness.cluster import Cluster
from harness.kafka import TIMEOUT, Kafka
from harness.outcome import wait_for
from harness.ports import free_port

PASSWORD = "pa$$ #word-of-the-test"
CLIENT = "CN=client"


class Acl(NamedTuple):
    resource: str
    # A final * makes it a prefix.
    name: str
    operation: str


def certify(directory: Path, name: str, *options: str | Path) -> None:
    """Write <name>.pem and <name>.key."""
    command = f"openssl req -x509 -newkey rsa:2048 -noenc -days 2 -subj /CN={name} -keyout {name}.key -out {name}.pem"
    subprocess.run([*command.split(), *options], cwd=directory, check=True, capture_output=True)


class SecureCluster(Cluster):
    """The plaintext listener is the superuser's."""

    def __init__(self, directory: Path) -> None:
        self.files, self.ca = directory, directory / "ca.pem"
        certify(directory, "ca")
        signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
        certify(directory, "broker", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
        certify(directory, "client", *signed)
        store = directory / "broker.store"
        store.write_text((directory / "broker.key").read_text() + (directory / "broker.pem").read_text())
        (directory / "password").write_text(PASSWORD + "\n")
        self.sasl, self.mutual = (f"127.0.0.1:{free_port()}" for _ in range(2))
        scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        properties = {
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL:SASL_SSL,MUTUAL:SSL",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": store,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.ca,
            "listener.name.mutual.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.sasl.scram-sha-512.sasl.jaas.config": scram,
        }
        super().__init__(
            directory / "kafka",
            KAFKA_MORE_LISTENERS=f"SASL://{self.sasl},MUTUAL://{self.mutual}",
            KAFKA_PROPERTIES="\n".join(f"{key}={value}" for key, value in properties.items()),
        )

    def start(self) -> None:
        super().start()
        self.kafka = Kafka(self.brokers)

    def scram_user(self, user: str) -> dict[str, str]:
        """Add a user with no ACLs, and return the variables that sign hook in as it."""
        mechanism = admin.ScramCredentialInfo(admin.ScramMechanism.SCRAM_SHA_512, 4096)
        change = admin.UserScramCredentialUpsertion(user, mechanism, PASSWORD.encode())
        self.kafka.admin.alter_user_scram_credentials([change])[user].result(TIMEOUT)
        describe = self.kafka.admin.describe_user_scram_credentials
        wait_for(f"the user {user}", lambda: describe([user])[user].exception(TIMEOUT) is None)  # type: ignore[index]
        return {
            "KAFKA_BROKERS": self.sasl,
            "KAFKA_SASL_USERNAME": user,
            "KAFKA_SASL_PASSWORD_FILE": str(self.files / "password"),
            "HOOK_KAFKA__PROPERTIES__SASL_MECHANISM": "SCRAM-SHA-512",
            "HOOK_KAFKA__PROPERTIES__SSL_CA_LOCATION": str(self.ca),
        }

    def certificate_user(self) -> dict[str, str]:
        """The variables that sign hook in as CLIENT."""
        return {
            "KAFKA_BROKERS": self.mutual,
            "HOOK_KAFKA__PROPERTIES__SECURITY_PROTOCOL": "SSL",
            "HOOK_KAFKA__PROPERTIES__SSL_CA_LOCATION": str(self.ca),
            "HOOK_KAFKA__PROPERTIES__SSL_CERTIFICATE_LOCATION": str(self.files / "client.pem"),
            "HOOK_KAFKA__PROPERTIES__SSL_KEY_LOCATION": str(self.files / "client.key"),
        }

    def grant(self, user: str, acls: Iterable[Acl]) -> None:
        resources = {"topic": "TOPIC", "group": "GROUP", "transactional-id": "TRANSACTIONAL_ID"}
        bindings = [
            admin.AclBinding(
                resources[acl.resource],
                acl.name.removesuffix("*"),
                "PREFIXED" if acl.name.endswith("*") else "LITERAL",
                f"User:{user}",
                "*",
                acl.operation.replace("Configs", "_Configs").upper(),
                "ALLOW",
            )
            for acl in set(acls)
        ]
        for created in self.kafka.admin.create_acls(bindings).values():
            created.result(TIMEOUT)
