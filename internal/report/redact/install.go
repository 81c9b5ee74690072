package redact

import (
	"reflect"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/rewrite"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// DefaultLog wraps the logger of the admin endpoint. Caddy makes a new one for each configuration.
func DefaultLog() {
	// This pair is the one way to replace that logger under its lock.
	_, logger, _ := caddy.BufferedLog()
	caddy.UnbufferDefaultLogger(wrapLogger(logger))
}

// ModuleLogs wraps the loggers of a configuration that is being provisioned, and so serves nothing yet.
// Apps load in any order: some modules have their loggers already, and the rest will make theirs from the logs' cores.
func ModuleLogs(ctx caddy.Context) {
	for _, loading := range fieldsOf[*caddy.Config](&ctx) {
		for _, log := range (*loading).Logging.Logs {
			for _, inner := range fieldsOf[zapcore.Core](&log.BaseLog) {
				*inner = wrapCore(*inner)
			}
		}
	}
	modules := slices.Clone(ctx.Modules())
	for _, loaded := range fieldsOf[map[string][]caddy.Module](&ctx) {
		for _, instances := range *loaded {
			modules = append(modules, instances...)
		}
	}
	for _, module := range modules {
		// These are the modules that log a request's headers on its way to llm_proxy.
		switch module := module.(type) {
		case *caddyhttp.App:
			wrapLoggersOf(module)
			for _, server := range module.Servers {
				wrapLoggersOf(server)
			}
		case *rewrite.Rewrite:
			wrapLoggersOf(module)
		case *reverseproxy.Handler:
			wrapLoggersOf(module)
			if module.Rewrite != nil {
				wrapLoggersOf(module.Rewrite)
			}
		}
	}
}

// Defer has a reverse_proxy redact and encode a request only when it logs one. It would do so for every attempt.
func Defer(proxy *reverseproxy.Handler) {
	for _, logger := range fieldsOf[*zap.Logger](proxy) {
		*logger = (*logger).WithOptions(zap.WrapCore(func(inner zapcore.Core) zapcore.Core { return deferring{inner} }))
	}
}

type deferring struct{ zapcore.Core }

func (d deferring) With(fields []zapcore.Field) zapcore.Core {
	return zapcore.NewLazyWith(d.Core, fields)
}

func wrapLoggersOf[Owner any](owner *Owner) {
	for _, logger := range fieldsOf[*zap.Logger](owner) {
		if *logger != nil {
			*logger = wrapLogger(*logger)
		}
	}
}

// fieldsOf points to each field of a struct that has the type, exported or not:
// Caddy has no API that reaches its loggers.
func fieldsOf[Field, Owner any](owner *Owner) []*Field {
	var fields []*Field
	for _, field := range reflect.ValueOf(owner).Elem().Fields() {
		if field.Type() == reflect.TypeFor[Field]() {
			fields = append(fields, (*Field)(field.Addr().UnsafePointer()))
		}
	}
	return fields
}
