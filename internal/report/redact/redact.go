// Package redact keeps callers' keys out of Caddy's own logs, which hide only
// Authorization and cookies.
//
// Caddy copies a request's headers for its logs before any handler runs, so no
// handler can remove a key in time. The loggers themselves are wrapped instead.
package redact

import (
	"maps"
	"net/http"
	"os"
	"slices"
	"sync"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
)

// added only grows, since callers go on sending a header after a reload has stopped reading it.
var added sync.Map

// Header hides one more header, by its canonical name, for as long as the process lives.
func Header(name string) { added.Store(name, struct{}{}) }

func holdsKey(name string) bool {
	_, found := added.Load(name)
	return found || slices.Contains(config.APIKeyHeaders, name)
}

// withoutKeys copies a header that holds a key, and returns any other as it is.
func withoutKeys(header http.Header) http.Header {
	shown := header
	for name := range header {
		if holdsKey(name) {
			shown = maps.Clone(shown)
			shown[name] = []string{"REDACTED"}
		}
	}
	return shown
}

// redacted respects log_credentials, by which an operator asks Caddy for keys.
func redacted(fields []zapcore.Field) []zapcore.Field {
	fields = slices.Clone(fields)
	for i, field := range fields {
		switch value := field.Interface.(type) {
		case caddyhttp.LoggableHTTPRequest:
			if !value.ShouldLogCredentials {
				request := *value.Request
				request.Header = withoutKeys(request.Header)
				fields[i].Interface = caddyhttp.LoggableHTTPRequest{Request: &request}
			}
		case caddyhttp.LoggableHTTPHeader:
			if !value.ShouldLogCredentials {
				fields[i].Interface = caddyhttp.LoggableHTTPHeader{Header: withoutKeys(value.Header)}
			}
		}
	}
	return fields
}

// core redacts the fields that it passes on.
type core struct{ zapcore.Core }

func wrapCore(inner zapcore.Core) zapcore.Core { return core{inner} }

func wrapLogger(logger *zap.Logger) *zap.Logger { return logger.WithOptions(zap.WrapCore(wrapCore)) }

func (c core) With(fields []zapcore.Field) zapcore.Core { return core{c.Core.With(redacted(fields))} }

// Check leaves the choice of logs to the inner core, which filters and samples there.
func (c core) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	chosen := c.Core.Check(entry, nil)
	if chosen == nil {
		return checked
	}
	return checked.AddCore(entry, pendingEntry{c.Core, chosen})
}

// pendingEntry writes one entry to the logs that were chosen for it.
type pendingEntry struct {
	zapcore.Core
	chosen *zapcore.CheckedEntry
}

func (p pendingEntry) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	// The logger has added the caller and the stack since Check.
	p.chosen.Entry, p.chosen.ErrorOutput = entry, stderr
	p.chosen.Write(redacted(fields)...)
	return nil
}

// stderr is where zap reports a log that cannot be written.
var stderr = zapcore.Lock(os.Stderr)
