// Package cli adds the llm-failover command to Caddy. It reaches a proxy as a
// user would: through Caddyfile text and the admin API.
package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"
)

const defaultListen = "127.0.0.1:8080"

// Register adds `caddy llm-failover`. Call it once, from init.
func Register() {
	caddycmd.RegisterCommand(caddycmd.Command{
		Name:      "llm-failover",
		Short:     "Runs, inspects, steers and drills the LLM failover proxy",
		CobraFunc: addSubcommands,
	})
}

func addSubcommands(parent *cobra.Command) {
	// Cobra reports a mistyped subcommand only under a parent that can run.
	parent.Args = cobra.NoArgs
	parent.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	parent.AddCommand(runCommand(), demoCommand(), drillCommand(), statusCommand(), explainCommand(), drainCommand(), faultCommand(), qualifyCommand())
	parent.AddCommand(incidentsCommand(), importCommand())
}

// untilInterrupted ends at Ctrl-C or SIGTERM.
func untilInterrupted(cmd *cobra.Command) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
}

// say prints commentary, which is not worth stopping for if nobody can read it.
func say(w io.Writer, format string, args ...any) {
	_, _ = fmt.Fprintf(w, format, args...)
}
