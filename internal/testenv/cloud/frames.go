package cloud

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"strings"
)

// EventStream is the content type of Bedrock's binary stream.
const EventStream = "application/vnd.amazon.eventstream"

// Frame encodes one message of that stream. The headers are pairs of a name and a string.
func Frame(payload string, headers ...string) []byte {
	var encoded []byte
	for i := 0; i < len(headers); i += 2 {
		const stringType = 7
		encoded = append(append(encoded, byte(len(headers[i]))), headers[i]...)
		encoded = append(binary.BigEndian.AppendUint16(append(encoded, stringType), uint16(len(headers[i+1]))), headers[i+1]...)
	}
	return RawFrame(encoded, []byte(payload))
}

// RawFrame gives any headers and payload the right lengths and checksums.
func RawFrame(headers, payload []byte) []byte {
	return Summed(append(append(Prelude(16+len(headers)+len(payload), len(headers)), headers...), payload...))
}

// Prelude begins a frame with the lengths of the whole and of its headers.
func Prelude(total, headers int) []byte {
	return Summed(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, uint32(total)), uint32(headers)))
}

// Summed appends the checksum of what it is given.
func Summed(data []byte) []byte { return binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)) }

// Chunks frames each data line of server-sent events, but for pings, which Bedrock leaves out.
func Chunks(events string) []byte {
	var frames []byte
	for line := range strings.Lines(events) {
		data, isData := strings.CutPrefix(strings.TrimSpace(line), "data: ")
		if isData && !strings.Contains(data, `"ping"`) {
			payload := fmt.Sprintf(`{"bytes":%q,"p":"abcdefgh"}`, base64.StdEncoding.EncodeToString([]byte(data)))
			frames = append(frames, Frame(payload, ":event-type", "chunk", ":content-type", "application/json", ":message-type", "event")...)
		}
	}
	return frames
}

// Exception frames an error.
func Exception(name, message string) []byte {
	return Frame(fmt.Sprintf(`{"message":%q}`, message), ":exception-type", name, ":content-type", "application/json", ":message-type", "exception")
}
