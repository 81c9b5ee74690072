package sim

import (
	"encoding/json"
	"fmt"
	"net/http"
)

// encode marshals one of this package's own wire types, which cannot fail.
func encode[T any](value T) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}

func dataEvent(data []byte) []byte { return fmt.Appendf(nil, "data: %s\n\n", data) }

func namedEvent(name string, data []byte) []byte {
	return fmt.Appendf(nil, "event: %s\ndata: %s\n\n", name, data)
}

// send writes and flushes. It drops errors: they mean that the client has
// left, which the request's context reports to those who care.
func send(w http.ResponseWriter, data []byte) {
	_, _ = w.Write(data)
	_ = http.NewResponseController(w).Flush()
}

func reply(w http.ResponseWriter, status int, body []byte) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(body) // see send
}

func fail(w http.ResponseWriter, format errorFormat, status int, message string) {
	reply(w, status, format.failure(status, message))
}
