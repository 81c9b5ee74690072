package pipeline

import (
	"net/http"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/watchdog"
)

// progressBytes is the most that one write may hold, so that a slow reader is not taken for one that has stopped.
const progressBytes = 32 << 10

// watchedClient fails a write that the client leaves blocked for too long. A write deadline
// would not do: on HTTP/2 it also ends a response that has merely had nothing to say.
type watchedClient struct {
	http.ResponseWriter
	patience time.Duration
	watchdog watchdog.Watchdog
}

// watchClient must be followed by stop.
func watchClient(client http.ResponseWriter, patience time.Duration) *watchedClient {
	c := &watchedClient{ResponseWriter: client, patience: patience}
	c.watchdog.Started, c.watchdog.Expired = time.Now(), func() {
		// A writer that takes no deadline cannot be helped.
		_ = http.NewResponseController(client).SetWriteDeadline(time.Unix(1, 0))
	}
	return c
}

// stop accepts nil.
func (c *watchedClient) stop() {
	if c != nil {
		c.watchdog.Stop()
	}
}

func (c *watchedClient) Unwrap() http.ResponseWriter { return c.ResponseWriter }

func (c *watchedClient) Write(p []byte) (written int, err error) {
	defer c.watchdog.Rest()
	for err == nil && written < len(p) {
		c.watchdog.Expect(c.patience)
		var n int
		n, err = c.ResponseWriter.Write(p[written:min(len(p), written+progressBytes)])
		written += n
	}
	return written, err
}

// FlushError is how http.ResponseController flushes.
func (c *watchedClient) FlushError() error {
	c.watchdog.Expect(c.patience)
	defer c.watchdog.Rest()
	return http.NewResponseController(c.ResponseWriter).Flush()
}
