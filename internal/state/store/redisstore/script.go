package redisstore

import (
	"context"
	_ "embed"
	"fmt"
	"time"
	"unsafe"

	"github.com/redis/go-redis/v9"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

// format is recorded in a store when it is first written.
const format = 1

//go:embed prelude.lua
var prelude string

// access is a script's first line. It lets a server that is out of memory
// refuse new data before a script begins, and still finish the work it holds.
type access string

const (
	reads   access = "#!lua flags=no-writes"
	adds    access = "#!lua"
	manages access = "#!lua flags=allow-oom"
)

// newScript makes a script that returns the value of call, a Lua expression
// over the functions in source.
func newScript(first access, source, call string) *redis.Script {
	return redis.NewScript(fmt.Sprintf("%s\nlocal version = %d\n%s\n%s\nreturn %s", first, format, prelude, source, call))
}

// refusals are the errors that scripts return on purpose, by their first word.
var refusals = map[string]error{
	"NOTFOUND":    store.ErrNotFound,
	"FULL":        store.ErrFull,
	"LEASELOST":   store.ErrLeaseLost,
	"NEWERFORMAT": store.ErrNewerFormat,
}

// run runs a script, and sends its text first if the server has forgotten it.
func (s *Store) run(ctx context.Context, script *redis.Script, args ...any) (*reply, error) {
	answer, err := s.link.do(ctx, func(client *redis.Client) *redis.Cmd {
		keys := []string{s.prefix + "format"}
		if s.waitReplicas == 0 || script != holdScript && script != confirmScript {
			return script.Run(ctx, client, keys, args...)
		}
		answer, err := runReplicated(ctx, client, s.waitReplicas, script, keys, args)
		// A job that replicas hold is safe even if they miss its confirmation: it then runs once it is read.
		if err != nil && script == holdScript {
			answer.SetErr(err)
		}
		return answer
	})
	if err != nil {
		for word, refusal := range refusals {
			if redis.HasErrorPrefix(err, word+" ") {
				return nil, refusal
			}
		}
		if _, moved := redis.IsMovedError(err); moved {
			return nil, fmt.Errorf("the server is part of a Redis Cluster, which is not supported: %w", err)
		}
		return nil, err
	}
	values, err := answer.Slice()
	return &reply{values}, err
}

// reply reads a script's flat list in order. What is missing reads as zero.
type reply struct{ values []any }

func (r *reply) more() bool { return len(r.values) > 0 }

func next[T string | int64](r *reply) (value T) {
	if r.more() {
		value, _ = r.values[0].(T)
		r.values = r.values[1:]
	}
	return value
}

func (r *reply) text() string            { return next[string](r) }
func (r *reply) number() int             { return int(next[int64](r)) }
func (r *reply) duration() time.Duration { return time.Duration(next[int64](r)) * time.Millisecond }

// bytes makes no copy of what may be a large body. go-redis has read it into memory of its own.
func (r *reply) bytes() []byte {
	if text := r.text(); text != "" {
		return unsafe.Slice(unsafe.StringData(text), len(text))
	}
	return nil
}

func (r *reply) time() time.Time {
	if ms := next[int64](r); ms != 0 {
		return time.UnixMilli(ms)
	}
	return time.Time{}
}

// millis is the inverse of reply.time.
func millis(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}
