package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// suspectAfter is how long a call goes unanswered before the server is checked.
	suspectAfter = 250 * time.Millisecond
	// checkTimeout is how long the server has to answer a PING on a new connection.
	checkTimeout  = 1500 * time.Millisecond
	checkInterval = 200 * time.Millisecond
)

var errClosed = errors.New("the store is closed")

// link is the way to the server, and knows whether it is down. One slow or
// failed call proves nothing, so it only starts a check. If that fails too,
// every call fails at once until a check succeeds.
type link struct {
	server  server
	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup

	mu       sync.Mutex
	client   *redis.Client // nil until needed, and while down
	down     error
	checking bool
}

func newLink(server server) *link {
	l := &link{server: server}
	l.life, l.end = context.WithCancel(context.Background())
	return l
}

// do runs a command, and returns as soon as ctx ends. The command may then
// still reach the server.
func (l *link) do(ctx context.Context, command func(*redis.Client) *redis.Cmd) (*redis.Cmd, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	answered, err := l.start(command)
	if err != nil {
		return nil, err
	}
	select {
	case <-ctx.Done():
		return nil, fmt.Errorf("waiting for Redis: %w", ctx.Err())
	case answer := <-answered:
		return answer, l.explain(answer.Err())
	}
}

// start gives the command a goroutine, since go-redis cannot cancel a read.
func (l *link) start(command func(*redis.Client) *redis.Cmd) (<-chan *redis.Cmd, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.down != nil {
		return nil, l.down
	}
	if l.client == nil {
		l.client = l.server.newClient()
	}
	client, answered := l.client, make(chan *redis.Cmd, 1)
	l.running.Go(func() {
		slow := time.AfterFunc(suspectAfter, l.suspect)
		answer := command(client)
		slow.Stop()
		if unanswered(answer.Err()) {
			l.suspect()
		}
		answered <- answer
	})
	return answered, nil
}

// err says why the server is known to be down, or is nil.
func (l *link) err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.down
}

// unanswered tells a broken connection from an error that the server sent.
func unanswered(err error) bool {
	_, sent := errors.AsType[redis.Error](err)
	return err != nil && !sent
}

// explain gives a call that the link cut short the reason why.
func (l *link) explain(err error) error {
	if _, short := errors.AsType[shortOfReplicas](err); short || !unanswered(err) {
		return err
	}
	return cmp.Or(l.err(), fmt.Errorf("no answer from Redis: %w", err))
}

func (l *link) suspect() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.checking && l.life.Err() == nil {
		l.checking = true
		l.running.Go(l.watch)
	}
}

// watch checks the server until it answers.
func (l *link) watch() {
	for !l.record(l.check()) {
		select {
		case <-l.life.Done():
			return
		case <-time.After(checkInterval):
		}
	}
}

// check returns nil if the server answers at all. A refusal, as of a wrong
// password, makes nobody wait, so each call may as well hear it for itself.
func (l *link) check() error {
	ctx, cancel := context.WithTimeout(l.life, checkTimeout)
	defer cancel()
	client := l.server.newClient()
	context.AfterFunc(ctx, func() { client.Close() })
	err := client.Ping(ctx).Err()
	switch {
	case !unanswered(err):
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("no answer from Redis at %s within %s", l.server.Addr, checkTimeout)
	}
	return fmt.Errorf("no answer from Redis: %w", err)
}

// record notes the result of a check, and reports whether the watch is over.
func (l *link) record(down error) (over bool) {
	l.mu.Lock()
	if l.life.Err() != nil {
		l.mu.Unlock()
		return true
	}
	l.checking = down != nil
	l.setAndUnlock(down)
	return down == nil
}

// setAndUnlock closes the client of a server that is down. That frees the calls
// which wait on it, and leaves no stale connection for when it returns.
func (l *link) setAndUnlock(down error) {
	var stale *redis.Client
	l.down = down
	if down != nil {
		stale, l.client = l.client, nil
	}
	l.mu.Unlock()
	if stale != nil {
		stale.Close()
	}
}

func (l *link) close() {
	l.mu.Lock()
	l.end()
	l.setAndUnlock(errClosed)
	l.running.Wait()
}
