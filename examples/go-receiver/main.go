// Verifies hook's deliveries, and handles each event once.
package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"sync"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

func main() {
	secret := os.Getenv("ENDPOINT_SECRET")
	webhook, err := standardwebhooks.NewWebhook(secret)
	if secret == "" || err != nil {
		log.Fatal("set ENDPOINT_SECRET to the endpoint's secret")
	}
	// In a real service, a unique key in the transaction that does the work.
	var handled sync.Map

	http.HandleFunc("POST /", func(reply http.ResponseWriter, request *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(reply, request.Body, 80<<20))
		if err != nil || webhook.Verify(body, request.Header) != nil {
			reply.WriteHeader(http.StatusUnauthorized)
			return
		}
		var event struct{ ID, Type string }
		if json.Unmarshal(body, &event) != nil {
			reply.WriteHeader(http.StatusBadRequest)
			return
		}
		if _, seen := handled.LoadOrStore(event.ID, true); !seen {
			fmt.Printf("handled %s %q\n", event.ID, event.Type)
		}
		reply.WriteHeader(http.StatusNoContent)
	})
	log.Fatal(http.ListenAndServe("127.0.0.1:"+cmp.Or(os.Getenv("PORT"), "3000"), nil))
}
