package provider

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
)

// A frame of application/vnd.amazon.eventstream is a prelude, headers, a payload and a checksum of all that.
// The prelude is the frame's length, the headers' length, and a checksum of those two.
const (
	preludeBytes, checksumBytes = 12, 4

	maxFrameBytes  = 16 << 20
	maxHeaderBytes = 128 << 10
)

var errBadFrame = errors.New("a frame of the event stream is unusable")

// frame has only the headers whose values are strings.
type frame struct {
	headers map[string]string
	payload []byte
}

// frameReader holds no buffer between frames, and reads nothing past the one at hand.
type frameReader struct {
	source  io.Reader
	prelude [preludeBytes]byte
}

// next returns io.EOF only between frames.
func (r *frameReader) next() (frame, error) {
	if _, err := io.ReadFull(r.source, r.prelude[:]); err != nil {
		return frame{}, err
	}
	total, headerBytes := int64(binary.BigEndian.Uint32(r.prelude[:])), int64(binary.BigEndian.Uint32(r.prelude[4:]))
	switch {
	case !checksumHolds(r.prelude[:]):
		return frame{}, fmt.Errorf("%w: its prelude fails the checksum", errBadFrame)
	case total > maxFrameBytes, headerBytes > maxHeaderBytes:
		return frame{}, fmt.Errorf("%w: it is larger than 16 MiB, or its headers than 128 KiB", errBadFrame)
	case total < preludeBytes+headerBytes+checksumBytes:
		return frame{}, fmt.Errorf("%w: it is shorter than its headers", errBadFrame)
	}
	// The buffer grows with what arrives, not with what is announced.
	whole := bytes.NewBuffer(append(make([]byte, 0, min(total, 16<<10)+bytes.MinRead), r.prelude[:]...))
	_, err := io.CopyN(whole, r.source, total-preludeBytes)
	switch {
	case errors.Is(err, io.EOF):
		return frame{}, io.ErrUnexpectedEOF
	case err != nil:
		return frame{}, err
	case !checksumHolds(whole.Bytes()):
		return frame{}, fmt.Errorf("%w: it fails the checksum", errBadFrame)
	}
	contents := whole.Bytes()[preludeBytes : total-checksumBytes]
	headers, ok := readHeaders(contents[:headerBytes])
	if !ok {
		return frame{}, fmt.Errorf("%w: its headers cannot be read", errBadFrame)
	}
	return frame{headers: headers, payload: contents[headerBytes:]}, nil
}

func checksumHolds(data []byte) bool {
	end := len(data) - checksumBytes
	return crc32.ChecksumIEEE(data[:end]) == binary.BigEndian.Uint32(data[end:])
}

// The types of header whose value follows its length.
const bytesHeader, stringHeader = 6, 7

// valueBytes gives the size of each type's value or, for those two, of its length.
var valueBytes = [...]int{0, 0, 1, 2, 4, 8, bytesHeader: 2, stringHeader: 2, 8, 16}

func readHeaders(rest []byte) (headers map[string]string, ok bool) {
	headers = make(map[string]string)
	for len(rest) > 0 {
		nameEnd := 1 + int(rest[0])
		if nameEnd >= len(rest) || int(rest[nameEnd]) >= len(valueBytes) {
			return nil, false
		}
		name, kind := rest[1:nameEnd], rest[nameEnd]
		rest = rest[nameEnd+1:]
		size := valueBytes[kind]
		if (kind == bytesHeader || kind == stringHeader) && len(rest) >= size {
			size, rest = int(binary.BigEndian.Uint16(rest)), rest[size:]
		}
		if size > len(rest) {
			return nil, false
		}
		if kind == stringHeader {
			headers[string(name)] = string(rest[:size])
		}
		rest = rest[size:]
	}
	return headers, true
}
