package wire

import (
	"bytes"
	"errors"
	"io"
)

// MaxEventBytes bounds one server-sent event. Events that carry an image or
// echo a long prompt reach several megabytes.
const MaxEventBytes = 32 << 20

// ErrEventTooLarge reports an event above MaxEventBytes.
var ErrEventTooLarge = errors.New("an event is larger than 32 MiB")

const initialFrameBuffer = 4 << 10

// Event is one server-sent event. Its slices are valid until the framer next reads.
type Event struct {
	// Raw holds the bytes as they came, the closing blank line included.
	Raw  []byte
	Name string
	// Data joins the data lines. It is empty for a comment.
	Data []byte
}

// Framer cuts a byte stream into events, the same way however reads split it.
// The Raw fields of its events add up to the input.
type Framer struct {
	source io.Reader
	buffer []byte
	// buffer[start:] is not yet returned; buffer[line:] is the unfinished line,
	// which holds no line ending before scanned.
	start, line, scanned int
	// afterCRLF says how the previous line ended.
	afterCRLF bool
	begun     bool
	err       error
}

// NewFramer reads events from source.
func NewFramer(source io.Reader) *Framer { return &Framer{source: source} }

// Next returns the next whole event, reading if it must. At the end it returns
// the source's error; Rest then holds what was left unfinished.
func (f *Framer) Next() (Event, error) {
	for {
		if event, ok := f.Buffered(); ok {
			return event, nil
		}
		if f.err != nil {
			return Event{}, f.err
		}
		f.fill()
	}
}

// Buffered returns the next event if it has arrived already.
func (f *Framer) Buffered() (Event, bool) {
	for {
		end := indexLineEnding(f.buffer[f.scanned:])
		if end < 0 {
			f.scanned = len(f.buffer)
			return Event{}, false
		}
		end += f.scanned
		blank, next := end == f.line, end+1
		// A CR that closes an event waits for its LF only where lines end in
		// CRLF, so that a stream of bare CRs is never held back.
		if f.buffer[end] == '\r' && (!blank || f.afterCRLF) {
			if next == len(f.buffer) && f.err == nil {
				f.scanned = end
				return Event{}, false
			}
			if next < len(f.buffer) && f.buffer[next] == '\n' {
				next++
			}
		}
		f.afterCRLF = next == end+2
		f.line, f.scanned = next, next
		if blank {
			raw := f.buffer[f.start:next]
			f.start = next
			return f.parse(raw), true
		}
	}
}

// Rest returns the bytes after the last whole event, parsed as far as they go.
func (f *Framer) Rest() Event { return f.parse(f.buffer[f.start:]) }

// indexLineEnding looks in growing windows, so that a stream which never uses
// one of the two endings is not searched to its end for every line.
func indexLineEnding(b []byte) int {
	for from, size := 0, 512; from < len(b); from, size = from+size, size*2 {
		window := b[from:min(len(b), from+size)]
		lf := bytes.IndexByte(window, '\n')
		if lf >= 0 {
			window = window[:lf]
		}
		if cr := bytes.IndexByte(window, '\r'); cr >= 0 {
			return from + cr
		}
		if lf >= 0 {
			return from + lf
		}
	}
	return -1
}

func (f *Framer) fill() {
	pending := f.buffer[f.start:]
	if len(pending) >= MaxEventBytes {
		f.err = ErrEventTooLarge
		return
	}
	switch {
	case len(pending) == cap(f.buffer):
		size := min(max(initialFrameBuffer, 2*len(pending)), MaxEventBytes)
		f.buffer = append(make([]byte, 0, size), pending...)
	case len(pending) == 0 && cap(f.buffer) > 16*initialFrameBuffer:
		// One huge event must not keep its memory for the rest of a long stream.
		f.buffer = make([]byte, 0, initialFrameBuffer)
	case f.start > 0:
		f.buffer = append(f.buffer[:0], pending...)
	}
	f.line, f.scanned, f.start = f.line-f.start, f.scanned-f.start, 0
	n, err := f.source.Read(f.buffer[len(f.buffer):cap(f.buffer)])
	f.buffer, f.err = f.buffer[:len(f.buffer)+n], err
}

func (f *Framer) parse(raw []byte) Event {
	event, rest := Event{Raw: raw}, raw
	if !f.begun {
		f.begun, rest = true, bytes.TrimPrefix(rest, byteOrderMark)
	}
	for dataLines := 0; len(rest) > 0; {
		line := rest
		rest = nil
		if end := indexLineEnding(line); end >= 0 {
			line, rest = line[:end], line[end+1:]
		}
		field, value, _ := bytes.Cut(line, []byte{':'})
		value = bytes.TrimPrefix(value, []byte{' '})
		switch string(field) {
		case "event":
			event.Name = string(value)
		case "data":
			if dataLines++; dataLines == 1 {
				// Without spare capacity, joining a second line cannot write into Raw.
				event.Data = value[:len(value):len(value)]
			} else {
				event.Data = append(append(event.Data, '\n'), value...)
			}
		}
	}
	return event
}

// frame writes an event whose data is one line.
func frame(name string, data []byte) []byte {
	var event []byte
	if name != "" {
		event = []byte("event: " + name + "\n")
	}
	return append(append(append(event, "data: "...), data...), "\n\n"...)
}
