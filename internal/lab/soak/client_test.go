package soak

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"testing/iotest"
	"time"

	"github.com/tidwall/gjson"
)

// The ends of a request that got no 200.
const (
	// unread is a connection that ended before any target got the request. Caddy does that to
	// new and idle ones in a reload, and net/http to an upload that was refused early.
	unread   = "dropped unread"
	timedOut = "aborted at the timeout"
	queued   = "queued"
	refused  = "error status"
)

// load keeps clients busy until the function that it returns is called.
func (r *rig) load(round uint64, classes []string, manners []manner) (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	var running sync.WaitGroup
	for client := range uint64(clients) {
		running.Go(func() {
			random := rand.New(rand.NewPCG(*seed, round<<32|client))
			for serial := 0; ctx.Err() == nil && !r.t.Failed(); serial++ {
				c := newCall(random, fmt.Sprintf("%d.%d.%d", round, client, serial), classes, manners)
				end, err := r.perform(c, time.Duration(random.IntN(8000))*time.Microsecond)
				if err != nil {
					r.t.Errorf("%s: %v", c, err)
				}
				r.count(end)
				if end == whole {
					r.count(c.kind(), "class "+c.class, string(c.manner))
				} else {
					time.Sleep(20 * time.Millisecond) // or an outage would be most of the requests
				}
			}
		})
	}
	return func() {
		cancel()
		running.Wait()
	}
}

// perform says how a call ended, or why that was not an honest end.
func (r *rig) perform(c *call, pause time.Duration) (string, error) {
	r.underWay.Store(c.marker, c)
	defer r.underWay.Delete(c.marker)
	limit, release := context.WithTimeout(r.t.Context(), giveUp)
	defer release()
	ctx, leave := context.WithCancel(limit)
	defer leave()

	body := c.body()
	var upload io.Reader = strings.NewReader(body)
	switch c.manner {
	case sendsSlowly:
		upload = &paced{upload, len(body)/8 + 1, func() { time.Sleep(pause) }}
	case leavesInUpload:
		upload = io.MultiReader(strings.NewReader(body[:len(body)/2]), &paced{iotest.ErrReader(context.Canceled), 1, func() { time.Sleep(pause); leave() }})
	case leavesWaiting:
		defer time.AfterFunc(pause, leave).Stop()
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.proxy.URL()+c.api.path, upload)
	if err != nil {
		return "", err
	}
	if c.repeats%2 == 0 { // the other slow uploads are chunked
		request.ContentLength = int64(len(body))
	} else if c.manner == leavesInUpload {
		request.ContentLength = -1
	}
	request.Header = http.Header{"User-Agent": {c.marker}, "X-Class": {c.class}, "Prefer": {"respond-async"}, "X-Api-Key": {tenantKey}}

	began := time.Now()
	var answer []byte
	response, err := r.client.Do(request)
	if err == nil {
		defer response.Body.Close()
		var download io.Reader = response.Body
		switch c.manner {
		case leavesAtHeaders:
			return string(c.manner), nil
		case leavesInAnswer:
			_, _ = io.CopyN(io.Discard, download, int64(100*c.tokens))
			return string(c.manner), nil
		case readsSlowly:
			download = &paced{download, 2048, func() { time.Sleep(pause) }}
		}
		answer, err = io.ReadAll(download)
	}
	switch {
	case err == nil:
		return r.checkResponse(c, response, string(answer))
	case limit.Err() != nil:
		return "", fmt.Errorf("no end after %s", giveUp)
	case ctx.Err() != nil:
		return string(c.manner), nil
	case !c.arrived.Load() && (response == nil || response.StatusCode == http.StatusServiceUnavailable):
		return unread, nil
	case c.class != "default" && time.Since(began) >= classTimeout:
		return timedOut, nil
	}
	return "", fmt.Errorf("the connection broke after %d bytes: %w", len(answer), err)
}

func (r *rig) checkResponse(c *call, response *http.Response, body string) (end string, err error) {
	degraded := response.Header.Get("LLM-Degraded")
	switch status := response.StatusCode; {
	case status == http.StatusOK:
		end, err = c.checkAnswer(body, degraded, c.stream)
		if response.Header.Get("LLM-Translated") != "" {
			r.count(translated)
		}
		if degraded != "" {
			r.count(strings.Split(degraded, ", ")...)
		}
	case status == http.StatusAccepted && c.class == "jobs":
		r.jobs.Store(response.Header.Get("Location"), c)
		end = queued
	case status > http.StatusBadRequest && gjson.Get(body, "error.message").Str != "":
		end = refused
		r.count(fmt.Sprint(status, " ", gjson.Get(body, "error.code")))
	default:
		err = fmt.Errorf("status %d", status)
	}
	if err != nil {
		err = fmt.Errorf("%w\nheaders %v\nthe body ends %q", err, response.Header, body[max(0, len(body)-1500):])
	}
	return end, err
}

// paced reads a piece at a time, and waits before each.
type paced struct {
	from  io.Reader
	piece int
	wait  func()
}

func (p *paced) Read(into []byte) (int, error) {
	p.wait()
	return p.from.Read(into[:min(len(into), p.piece)])
}
