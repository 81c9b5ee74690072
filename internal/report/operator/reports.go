package operator

import (
	"net/http"
	"strconv"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/history"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/status"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
)

const defaultLimit = 100

func (c call) status() error {
	withSeries, err := c.flag("series")
	if err != nil {
		return err
	}
	report := c.backend.Status(time.Now())
	if withSeries {
		return c.reply(status.Detail(report, c.backend.History()))
	}
	return c.reply(report)
}

func (c call) decisions() error {
	limit, err := c.limit()
	if err != nil {
		return err
	}
	return c.reply(struct {
		Decisions []history.Decision `json:"decisions"`
	}{c.backend.History().Decisions(limit)})
}

func (c call) requests() error {
	limit, err := c.limit()
	if err != nil {
		return err
	}
	troubled, err := c.flag("troubled")
	if err != nil {
		return err
	}
	list := c.backend.History().Failures
	if troubled {
		list = c.backend.History().Troubles
	}
	return c.reply(struct {
		Requests []telemetry.Request `json:"requests"`
	}{list(limit)})
}

func (c call) request() error {
	request, ok := c.backend.History().Request(c.name)
	if !ok {
		return Errorf(http.StatusNotFound, "no finished request has that LLM-Request-Id here; ask the instance that served it, which keeps the last %d each of failed, troubled and other requests", history.KeptRequests)
	}
	return c.reply(request)
}

func (c call) limit() (int, error) {
	text := c.r.URL.Query().Get("limit")
	if text == "" {
		return defaultLimit, nil
	}
	limit, err := strconv.Atoi(text)
	if err != nil || limit < 1 {
		return 0, Errorf(http.StatusBadRequest, "limit is %q; use a whole number from 1", text)
	}
	return limit, nil
}

// flag reads a query parameter that is true when it has no value.
func (c call) flag(name string) (bool, error) {
	query := c.r.URL.Query()
	if query.Get(name) == "" {
		return query.Has(name), nil
	}
	set, err := strconv.ParseBool(query.Get(name))
	if err != nil {
		return false, Errorf(http.StatusBadRequest, "%s is %q; use true or false", name, query.Get(name))
	}
	return set, nil
}
