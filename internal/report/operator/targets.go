package operator

import (
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/status"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
)

const (
	largestFault   = 4 << 10
	exampleOfFault = `{"kind": "503", "share": 0.5, "duration_ms": 60000}`
)

// FaultOrder is the body that injects a fault.
type FaultOrder struct {
	Kind string `json:"kind"`
	// Share is the part of the attempts that is hit; nil means all.
	Share    *float64         `json:"share,omitempty"`
	Delay    telemetry.Millis `json:"delay_ms,omitempty"`
	Duration telemetry.Millis `json:"duration_ms"`
}

// target describes the target that the path names.
func (c call) target() (status.Target, error) {
	report := c.backend.Status(time.Now())
	if target, ok := report.Target(c.name); ok {
		return target, nil
	}
	names := make([]string, len(report.Targets))
	for i, target := range report.Targets {
		names[i] = target.Name
	}
	return status.Target{}, Errorf(http.StatusNotFound, "there is no target %q; the targets are %s", c.name, strings.Join(names, ", "))
}

func (c call) replyWithTarget() error {
	target, err := c.target()
	if err != nil {
		return err
	}
	return c.reply(target)
}

func (c call) drain() error {
	if _, err := c.target(); err != nil {
		return err
	}
	if err := c.backend.Drain(c.r.Context(), c.name, c.r.Method == http.MethodPost); err != nil {
		return err
	}
	return c.replyWithTarget()
}

func (c call) faultyTarget() (status.Target, error) {
	if c.backend.Faults() == nil {
		return status.Target{}, Errorf(http.StatusForbidden, "fault injection is off; add fault_injection to the llm_failover options and reload")
	}
	return c.target()
}

func (c call) injectFault() error {
	if _, err := c.faultyTarget(); err != nil {
		return err
	}
	var order FaultOrder
	decoder := json.NewDecoder(http.MaxBytesReader(c.w, c.r.Body, largestFault))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&order); err != nil {
		return Errorf(http.StatusBadRequest, "the body does not describe a fault (%w); send JSON such as %s", err, exampleOfFault)
	}
	now := time.Now()
	fault, err := order.fault(now)
	if err != nil {
		return err
	}
	if err := c.backend.Faults().Set(c.name, fault); err != nil {
		return Errorf(http.StatusBadRequest, "%w", err)
	}
	effect := status.Fault{Kind: fault.Kind, Share: fault.Share, Delay: order.Delay}
	c.backend.Decide(admission.Decision{
		At: now, Kind: telemetry.KindFaultInjected, Target: c.name,
		Reason: effect.String() + " for " + fault.Until.Sub(now).String() + ", on an operator's order",
	})
	return c.replyWithTarget()
}

func (o FaultOrder) fault(now time.Time) (upstream.Fault, error) {
	longest := telemetry.InMillis(upstream.LongestFault)
	switch {
	case o.Duration <= 0:
		return upstream.Fault{}, Errorf(http.StatusBadRequest, "a fault must end by itself; give a duration_ms above 0, as in %s", exampleOfFault)
	case o.Duration > longest, o.Delay > longest:
		return upstream.Fault{}, Errorf(http.StatusBadRequest, "a fault or its delay may last %g minutes at most; use a shorter time, and repeat it if need be", upstream.LongestFault.Minutes())
	}
	fault := upstream.Fault{Kind: o.Kind, Share: 1, Delay: o.Delay.Duration(), Until: now.Add(o.Duration.Duration())}
	if o.Share != nil {
		fault.Share = *o.Share
	}
	return fault, nil
}

func (c call) clearFault() error {
	target, err := c.faultyTarget()
	if err != nil {
		return err
	}
	c.backend.Faults().Clear(c.name)
	if target.Fault != nil {
		c.backend.Decide(admission.Decision{At: time.Now(), Kind: telemetry.KindFaultCleared, Target: c.name, Reason: "an operator ended the injected fault"})
	}
	return c.replyWithTarget()
}
