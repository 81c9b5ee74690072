package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/drill"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/status"
)

type statusFlags struct {
	adminFlags
	json, watch, all bool
	interval         time.Duration
}

func statusCommand() *cobra.Command {
	var f statusFlags
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Shows where traffic is going, and why",
		Long: `Shows what needs attention, then a table of targets by classes for each model,
then the latest decisions.

A cell gives the target's standing, its share of the last minute's requests, and
its measured tail. ">" marks the first choice. A word in capitals says that the
target is passed over, and the sentence under the table says why.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.addTo(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&f.json, "json", false, "print the admin API's JSON; with --watch, one line each time")
	flags.BoolVarP(&f.watch, "watch", "w", false, "show it again and again until Ctrl-C")
	flags.DurationVar(&f.interval, "interval", 2*time.Second, "the time between updates, with --watch")
	flags.BoolVar(&f.all, "all", false, "leave out no idle model, class or target")
	return cmd
}

func (a admin) status(ctx context.Context) (report status.Report, document []byte, err error) {
	document, err = a.call(ctx, adminCall{method: http.MethodGet, route: "status"}, &report)
	if err == nil && report.At.IsZero() {
		err = errors.New(printable(a.notOurs()))
	}
	return report, document, err
}

func (f statusFlags) run(cmd *cobra.Command) error {
	if f.interval <= 0 {
		return fmt.Errorf("--interval is %v; use a positive duration such as 2s", f.interval)
	}
	server, err := f.find()
	if err != nil {
		return err
	}
	ctx, stop := untilInterrupted(cmd)
	defer stop()
	for first := true; ; first = false {
		report, document, err := server.status(ctx)
		switch {
		case f.watch && ctx.Err() != nil:
			return nil
		case err != nil && first:
			return err
		// A watch outlasts a restart, and never leaves an old table looking current.
		case err != nil && f.json:
			say(cmd.ErrOrStderr(), "%v\n", err)
			err = nil
		case err != nil:
			var s screen
			s.para("!! NO STATUS  ", "%v", err)
			err = f.show(cmd.OutOrStdout(), &s)
		case f.json:
			err = printJSON(cmd.OutOrStdout(), document, f.watch)
		default:
			err = f.show(cmd.OutOrStdout(), drawStatus(report, f.all))
		}
		if err != nil || !f.watch || drill.WaitUntil(ctx, time.Now().Add(f.interval)) != nil {
			return err
		}
	}
}

// show redraws a terminal that is being watched, and otherwise appends.
func (f statusFlags) show(w io.Writer, s *screen) error {
	const clearScreen = "\x1b[H\x1b[2J"
	var before string
	if f.watch {
		s.gap()
		if height := terminalHeight(w); height > 0 {
			before = clearScreen
			s.fit(height - 1)
		}
	}
	_, err := io.WriteString(w, before+s.String())
	return err
}
