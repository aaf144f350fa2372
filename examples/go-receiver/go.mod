module go-receiver

go 1.26.0

require github.com/standard-webhooks/standard-webhooks/libraries v1.4.2
