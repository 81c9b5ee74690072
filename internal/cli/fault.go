package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/operator"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/status"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
)

type faultFlags struct {
	adminFlags
	duration, delay time.Duration
	share           string
	clear           bool
}

func faultCommand() *cobra.Command {
	var f faultFlags
	cmd := &cobra.Command{
		Use:   "fault TARGET (KIND --for DURATION | --clear)",
		Short: "Injects a fault into a target's attempts, for a rehearsal",
		Long: `Makes this instance's attempts and probes at a target fail or lag for a time.
KIND is delay, 503, reset or stall. Real requests are hit. The configuration
must have fault_injection.`,
		Example: "  caddy llm-failover fault own 503 --for 5m --share 50%\n  caddy llm-failover fault own delay --delay 2s --for 1m\n  caddy llm-failover fault own --clear",
		Args:    cobra.MaximumNArgs(2),
		RunE:    f.run,
	}
	f.addTo(cmd)
	flags := cmd.Flags()
	flags.DurationVar(&f.duration, "for", 0, "how long the fault lasts; required")
	flags.StringVar(&f.share, "share", "100%", "the `share` of attempts that is hit, as 25% or 0.25")
	flags.DurationVar(&f.delay, "delay", 0, "the time that the kind delay adds")
	flags.BoolVar(&f.clear, "clear", false, "end the target's fault now")
	return cmd
}

func (f *faultFlags) run(cmd *cobra.Command, args []string) error {
	route, err := targetRoute(args, "fault")
	if err != nil {
		return err
	}
	call := adminCall{method: http.MethodDelete, route: route}
	if !f.clear {
		call.method = http.MethodPost
		if call.body, err = f.order(args[1:]); err != nil {
			return err
		}
	} else if len(args) > 1 || f.duration != 0 || f.delay != 0 || cmd.Flags().Changed("share") {
		return errors.New("--clear ends whatever fault the target has; give only the target with it")
	}
	server, err := f.find()
	if err != nil {
		return err
	}
	var target status.Target
	if _, err := server.call(cmd.Context(), call, &target); err != nil {
		return err
	}
	var s screen
	if target.Fault == nil {
		s.para("", "%s has no injected fault now.", target.Name)
	} else {
		drawFault(&s, target, f.duration.String())
	}
	say(cmd.OutOrStdout(), "%s", s.String())
	return nil
}

func (f *faultFlags) order(kind []string) ([]byte, error) {
	switch {
	case len(kind) == 0:
		return nil, errors.New("name the kind of fault after the target: delay, 503, reset or stall; or use --clear")
	case f.duration <= 0:
		return nil, errors.New("a fault must end by itself; give --for with a duration such as 5m")
	case kind[0] == "delay" && f.delay <= 0:
		return nil, errors.New("the kind delay needs --delay, with a duration such as 2s")
	case kind[0] != "delay" && f.delay != 0:
		return nil, errors.New("--delay goes only with the kind delay")
	}
	number, isPercent := strings.CutSuffix(strings.TrimSpace(f.share), "%")
	share, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if isPercent {
		share /= 100
	}
	if inRange := share > 0 && share <= 1; err != nil || !inRange {
		return nil, fmt.Errorf("--share is %q; use more than none and at most all, as 25%% or 0.25", f.share)
	}
	return json.Marshal(operator.FaultOrder{Kind: kind[0], Share: &share, Delay: telemetry.InMillis(f.delay), Duration: telemetry.InMillis(f.duration)})
}

func drawFault(s *screen, target status.Target, left string) {
	alert(s, "FAULT INJECTED", "%s: %s for the next %s. THIS IS A REHEARSAL.", target.Name, target.Fault, left)
	alert(s, "", "End it with: caddy llm-failover fault %s --clear", target.Name)
}
