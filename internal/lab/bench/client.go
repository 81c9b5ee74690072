package bench

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"
)

// Clients is the number of requests under way at once.
const Clients = 16

// load sends one workload to one address.
type load struct {
	workload  Workload
	url       string
	transport *http.Transport
	requests  [Clients][]byte
	// want is the whole answer, of which the first token ends at firstToken.
	want       []byte
	firstToken int
}

func newLoad(address string, w Workload) *load {
	events := newAnswer(w.tokens)
	l := &load{
		workload: w, url: "http://" + address + "/v1/chat/completions", transport: &http.Transport{MaxIdleConnsPerHost: max(Clients, w.arrivals), DisableCompression: true},
		want: events.bytes(), firstToken: len(events[:eventsToFirstToken].bytes()),
	}
	for client := range Clients {
		l.requests[client] = w.request(client)
	}
	return l
}

// newBuffer has room for an answer, and for the byte that shows it to be too long.
func (l *load) newBuffer() []byte { return make([]byte, len(l.want)+1) }

// begin returns once the first token has come. finish reads the rest.
func (l *load) begin(ctx context.Context, client int, tag string, buffer []byte) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, l.url, bytes.NewReader(l.requests[client]))
	if err != nil {
		return nil, err
	}
	if tag != "" {
		request.Header.Set(tagHeader, tag)
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := l.transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	n, err := io.ReadFull(response.Body, buffer[:l.firstToken])
	switch {
	case response.StatusCode != http.StatusOK:
		err = fmt.Errorf("status %d: %q", response.StatusCode, buffer[:n])
	case err != nil:
		err = fmt.Errorf("an answer ended before its first token: %w", err)
	case !bytes.Equal(buffer[:n], l.want[:n]):
		err = fmt.Errorf("an answer began with %q", buffer[:n])
	default:
		return response.Body, nil
	}
	return nil, errors.Join(err, response.Body.Close())
}

func (l *load) finish(body io.ReadCloser, buffer []byte) error {
	defer body.Close()
	want, got := l.want[l.firstToken:], buffer[:0]
	var err error
	for err == nil && len(got) <= len(want) {
		var n int
		n, err = body.Read(buffer[len(got):])
		got = buffer[:len(got)+n]
	}
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return fmt.Errorf("an answer broke off: %w", err)
	case !bytes.Equal(got, want):
		return fmt.Errorf("an answer is not the one sent: it has %d bytes after the first token, where %d were sent", len(got), len(want))
	}
	return nil
}

// eachClient runs the clients side by side, and returns the first of their errors.
func eachClient(work func(client int) error) error {
	var errs [Clients]error
	var clients sync.WaitGroup
	for client := range Clients {
		clients.Go(func() { errs[client] = work(client) })
	}
	clients.Wait()
	return cmp.Or(errs[:]...)
}

// run has each client send request after request, and returns every time to the first token in microseconds.
func (l *load) run(ctx context.Context, length time.Duration) ([]float64, error) {
	if l.workload.arrivals > 0 {
		return l.arrive(ctx)
	}
	var waits [Clients][]float64
	end := time.Now().Add(length)
	err := eachClient(func(client int) error {
		buffer := l.newBuffer()
		for sent := time.Now(); len(waits[client]) == 0 || sent.Before(end); sent = time.Now() {
			body, err := l.begin(ctx, client, "", buffer)
			if err != nil {
				return err
			}
			waits[client] = append(waits[client], micros(time.Since(sent)))
			if err := l.finish(body, buffer); err != nil {
				return err
			}
		}
		return nil
	})
	return slices.Concat(waits[:]...), err
}

// arrive is run for a workload whose requests come at a steady rate.
func (l *load) arrive(ctx context.Context) ([]float64, error) {
	waits, errs := make([]float64, l.workload.arrivals), make([]error, l.workload.arrivals)
	due := time.NewTicker(l.workload.spacing)
	defer due.Stop()
	var requests sync.WaitGroup
	for i := range waits {
		<-due.C
		requests.Go(func() {
			buffer, sent := l.newBuffer(), time.Now()
			body, err := l.begin(ctx, i%Clients, "", buffer)
			waits[i], errs[i] = micros(time.Since(sent)), err
			if err == nil {
				errs[i] = l.finish(body, buffer)
			}
		})
	}
	requests.Wait()
	return waits, cmp.Or(errs...)
}

// hold opens streams that the upstream pauses after their first token, and calls whileOpen.
// It then ends them a few at a time, as it opened them.
func (l *load) hold(ctx context.Context, u *upstream, streams int, whileOpen func() error) error {
	// Cancelling closes the streams that an error leaves open.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	bodies, releases := make([]io.ReadCloser, streams), make([]func(), streams)
	eachStream := func(work func(stream, client int, buffer []byte) error) error {
		return eachClient(func(client int) (err error) {
			buffer := l.newBuffer()
			for stream := client; stream < streams && err == nil; stream += Clients {
				err = work(stream, client, buffer)
			}
			return err
		})
	}
	err := eachStream(func(stream, client int, buffer []byte) (err error) {
		tag := fmt.Sprint("held=", stream)
		releases[stream] = u.hold(tag)
		bodies[stream], err = l.begin(ctx, client, tag, buffer)
		return err
	})
	if err != nil {
		return err
	}
	if open := int(u.holding.Load()); open < streams {
		return fmt.Errorf("the upstream holds only %d of %d streams", open, streams)
	}
	if err := whileOpen(); err != nil {
		return err
	}
	return eachStream(func(stream, _ int, buffer []byte) error {
		releases[stream]()
		return l.finish(bodies[stream], buffer)
	})
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
