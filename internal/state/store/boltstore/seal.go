package boltstore

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

// A record is a JSON object whose first member is the checksum of the rest. Older records have none.
const (
	sealStart = `{"crc":"`
	sealSize  = len(sealStart + `01234567",`)
)

func sealOf(rest []byte) []byte { return fmt.Appendf(nil, sealStart+`%08x",`, store.Sum(rest)) }

func isSealed(value []byte) bool { return bytes.HasPrefix(value, []byte(sealStart)) }

// stored is what the file holds as JSON.
type stored interface {
	record | usage | queueRecord | pinRecord | sumRecord | reportRecord
}

func encode[T stored](value T) []byte {
	object, _ := json.Marshal(value) // strings and numbers always encode
	return append(sealOf(object[1:]), object[1:]...)
}

// decode is false for a value that is damaged, or nil.
func decode[T stored](value []byte) (decoded T, ok bool) {
	if isSealed(value) && (len(value) < sealSize || !bytes.HasPrefix(value, sealOf(value[sealSize:]))) {
		return decoded, false
	}
	err := json.Unmarshal(value, &decoded)
	return decoded, err == nil
}
