// The endpoints of the benchmark and the fault suite. The path's first part decides how one answers.
package main

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"os"
	"sync"
	"time"
)

var (
	lock sync.Mutex
	// One line for each 2xx: the endpoint, the event id, and microseconds since the gateway received it.
	accepted []byte
	count    int
)

func accept(reply http.ResponseWriter, request *http.Request) {
	var head [512]byte
	size, _ := io.ReadFull(request.Body, head[:])
	if _, err := io.Copy(io.Discard, request.Body); err != nil {
		return
	}
	_, rest, _ := bytes.Cut(head[:size], []byte(`"timestamp":"`))
	stamp, _, _ := bytes.Cut(rest, []byte(`"`))
	received, err := time.Parse(time.RFC3339, string(stamp))
	if err != nil {
		reply.WriteHeader(http.StatusBadRequest)
		return
	}
	age := time.Since(received).Microseconds()
	lock.Lock()
	defer lock.Unlock()
	accepted = fmt.Appendln(accepted, request.PathValue("name"), request.Header.Get("webhook-id"), age)
	count++
}

func hang(_ http.ResponseWriter, request *http.Request) {
	_, _ = io.Copy(io.Discard, request.Body)
	<-request.Context().Done()
}

// Some events always fail, and any request may.
func flaky(reply http.ResponseWriter, request *http.Request) {
	fate, luck := crc32.ChecksumIEEE([]byte(request.Header.Get("webhook-id")))%500, rand.IntN(1000)
	switch {
	case fate == 0:
		reply.WriteHeader(http.StatusUnprocessableEntity)
	case fate == 1 || luck < 50:
		reply.WriteHeader(http.StatusInternalServerError)
	case luck < 55:
		reply.Header().Set("Retry-After", "1")
		reply.WriteHeader(http.StatusTooManyRequests)
	case luck < 60:
		panic(http.ErrAbortHandler)
	case luck < 62:
		hang(reply, request)
	default:
		accept(reply, request)
	}
}

func main() {
	http.HandleFunc("POST /sound/{name}", accept)
	http.HandleFunc("POST /hanging/{name}", hang)
	http.HandleFunc("POST /flaky/{name}", flaky)
	http.HandleFunc("GET /{what}", func(reply http.ResponseWriter, request *http.Request) {
		lock.Lock()
		defer lock.Unlock()
		if request.PathValue("what") == "count" {
			fmt.Fprint(reply, count)
			return
		}
		_, _ = reply.Write(accepted)
		accepted, count = nil, 0
	})
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Getenv("PORT"), nil))
}
