package wire

import (
	"bytes"
	"errors"
	"io"
	"sync"
)

// MaxEventBytes bounds one server-sent event. Events that carry an image or
// echo a long prompt reach several megabytes.
const MaxEventBytes = 32 << 20

// ErrEventTooLarge reports an event above MaxEventBytes.
var ErrEventTooLarge = errors.New("an event is larger than 32 MiB")

const frameBufferBytes = 32 << 10

// frameBuffers are lent to a framer only while it has bytes in hand.
var frameBuffers = sync.Pool{New: func() any { return new([frameBufferBytes]byte) }}

// Event is one server-sent event. Its slices are valid until the next call of Next.
type Event struct {
	// Raw holds the bytes as they came, the closing blank line included.
	Raw  []byte
	Name string
	// Data joins the data lines. It is empty for a comment.
	Data []byte
	// Irregular says that Data stood outside a data field, where no SDK looks: in the
	// error field of older llama.cpp, or on a line that has lost its field's name.
	Irregular bool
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
	// first is all the buffer that a framer has while it waits between events.
	first [1]byte
	// name is the latest event name, which most events repeat.
	name string
	err  error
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
		if f.start == len(f.buffer) {
			f.Release()
		}
		if f.err != nil {
			return Event{}, f.err
		}
		f.fill()
	}
}

// Buffered returns the next event if it has arrived already.
func (f *Framer) Buffered() (Event, bool) {
	if event, ok := f.plainEvent(); ok {
		return event, true
	}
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

// plainEvent takes an event of the usual form in one step: perhaps a name, one
// line of data and a blank line, each ended by LF.
func (f *Framer) plainEvent() (Event, bool) {
	const namePrefix, dataPrefix, longest = "event: ", "data: ", 2 << 10
	// Once a line has been looked at, the event is long or came in pieces.
	if !f.begun || f.scanned != f.start {
		return Event{}, false
	}
	pending := f.buffer[f.start:min(len(f.buffer), f.start+longest)]
	var name []byte
	at := 0
	if bytes.HasPrefix(pending, []byte(namePrefix)) {
		if at = bytes.IndexByte(pending, '\n') + 1; at == 0 {
			return Event{}, false
		}
		name = pending[len(namePrefix) : at-1]
	}
	if !bytes.HasPrefix(pending[at:], []byte(dataPrefix)) {
		return Event{}, false
	}
	end := at + bytes.IndexByte(pending[at:], '\n')
	if end < at || end+1 == len(pending) || pending[end+1] != '\n' || bytes.IndexByte(pending[:end], '\r') >= 0 {
		return Event{}, false
	}
	f.start += end + 2
	f.line, f.scanned, f.afterCRLF = f.start, f.start, false
	return Event{Raw: pending[:end+2], Name: f.eventName(name), Data: pending[at+len(dataPrefix) : end : end]}, true
}

func (f *Framer) eventName(name []byte) string {
	if len(name) == 0 {
		return ""
	}
	if string(name) != f.name {
		f.name = string(name)
	}
	return f.name
}

// Err is why the source has ended, or nil. Events may still be buffered.
func (f *Framer) Err() error { return f.err }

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

// Release gives up the buffer, with any events and rest that it holds.
func (f *Framer) Release() {
	recycle(f.buffer)
	f.buffer, f.start, f.line, f.scanned = nil, 0, 0, 0
}

func recycle(buffer []byte) {
	if cap(buffer) == frameBufferBytes {
		frameBuffers.Put((*[frameBufferBytes]byte)(buffer[:frameBufferBytes]))
	}
}

// fill reads once. Between events it asks for a single byte, so that a stream
// holds no buffer while it waits; the rest of the event is then read at once.
func (f *Framer) fill() {
	pending := f.buffer[f.start:]
	if len(pending) >= MaxEventBytes {
		f.err = ErrEventTooLarge
		return
	}
	switch {
	case f.buffer == nil:
		f.buffer = f.first[:0]
	case cap(f.buffer) == len(f.first):
		lent := frameBuffers.Get().(*[frameBufferBytes]byte)
		f.buffer = lent[:copy(lent[:], pending)]
	case len(pending) == cap(f.buffer):
		f.buffer = append(make([]byte, 0, min(2*len(pending), MaxEventBytes)), pending...)
		recycle(pending)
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
	var stray []byte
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
			event.Name = f.eventName(value)
		case "data":
			if dataLines++; dataLines == 1 {
				// Without spare capacity, joining a second line cannot write into Raw.
				event.Data = value[:len(value):len(value)]
			} else {
				event.Data = append(append(event.Data, '\n'), value...)
			}
		case "", "id", "retry":
		case "error":
			event.Name, stray = "error", value
		default:
			if bytes.ContainsAny(line, "{}") {
				stray = line
			}
		}
	}
	if stray != nil {
		event.Data, event.Irregular = stray, true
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
