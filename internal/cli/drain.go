package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/drill"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/status"
)

const drainPoll = 500 * time.Millisecond

type drainFlags struct {
	adminFlags
	undo, wait bool
}

func drainCommand() *cobra.Command {
	var f drainFlags
	cmd := &cobra.Command{
		Use:   "drain TARGET",
		Short: "Stops sending new requests to a target",
		Long: `Stops sending new requests to a target. Those under way finish. The drain lasts
through reloads and restarts, until --undo.`,
		Example: "  caddy llm-failover drain own --wait\n  caddy llm-failover drain own --undo",
		Args:    cobra.MaximumNArgs(1),
		RunE:    f.run,
	}
	f.addTo(cmd)
	cmd.Flags().BoolVar(&f.undo, "undo", false, "let the target take requests again")
	cmd.Flags().BoolVar(&f.wait, "wait", false, "return only when this instance has nothing in flight there")
	return cmd
}

// targetRoute refuses a name that would not stay one part of the path.
func targetRoute(args []string, action string) (string, error) {
	if len(args) == 0 || strings.Trim(args[0], ".") == "" || strings.Contains(args[0], "/") {
		return "", errors.New("name a target; `caddy llm-failover status --all` lists them")
	}
	return "targets/" + url.PathEscape(args[0]) + "/" + action, nil
}

func (f *drainFlags) run(cmd *cobra.Command, args []string) error {
	route, err := targetRoute(args, "drain")
	if err != nil {
		return err
	}
	if f.undo && f.wait {
		return errors.New("--undo leaves nothing to wait for; remove --wait")
	}
	server, err := f.find()
	if err != nil {
		return err
	}
	ctx, stop := untilInterrupted(cmd)
	defer stop()
	call := adminCall{method: http.MethodPost, route: route}
	if f.undo {
		call.method = http.MethodDelete
	}
	var target status.Target
	if _, err := server.call(ctx, call, &target); err != nil {
		return err
	}
	out, name := cmd.OutOrStdout(), printable(target.Name)
	if f.undo {
		say(out, "%s is no longer drained. It takes requests whenever it passes the gates.\n", name)
		return nil
	}
	say(out, "%s is drained, with %d in flight. Undo it with: caddy llm-failover drain %s --undo\n", name, target.InFlight, name)
	warnOfStranded(ctx, out, server)
	if !f.wait {
		return nil
	}
	return awaitEmpty(ctx, out, server, target)
}

// warnOfStranded tells an operator who has just drained the last good target. The drain stands even if this cannot be read.
func warnOfStranded(ctx context.Context, out io.Writer, server admin) {
	if report, _, err := server.status(ctx); err == nil {
		var s screen
		drawStranded(&s, report.Lineups)
		if len(s.lines) > 0 {
			say(out, "%s", s.String())
		}
	}
}

func awaitEmpty(ctx context.Context, out io.Writer, server admin, target status.Target) error {
	name := printable(target.Name)
	for target.InFlight > 0 {
		if drill.WaitUntil(ctx, time.Now().Add(drainPoll)) != nil {
			return fmt.Errorf("stopped waiting with %d in flight; %s is still drained", target.InFlight, name)
		}
		report, _, err := server.status(ctx)
		if err != nil {
			return fmt.Errorf("%s was drained, but the wait failed: %w", name, err)
		}
		latest, configured := report.Target(target.Name)
		switch {
		case !configured:
			return fmt.Errorf("%s was removed from the configuration, so its last %d requests can no longer be counted", name, target.InFlight)
		case !latest.Drained:
			return fmt.Errorf("the drain of %s was undone during the wait", name)
		case latest.InFlight > 0 && latest.InFlight != target.InFlight:
			say(out, "%d in flight\n", latest.InFlight)
		}
		target = latest
	}
	say(out, "%s has nothing in flight from this instance.\n", name)
	return nil
}
