package cli

import (
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/incident"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/operator"
)

type incidentsFlags struct {
	adminFlags
	limit          int
	json, markdown bool
}

func incidentsCommand() *cobra.Command {
	var f incidentsFlags
	cmd := &cobra.Command{
		Use:   "incidents",
		Short: "Reports what happened in recent incidents, and what they cost",
		Long: `Reports each recent incident, newest first: when it began and ended, why, which
targets answered, how the objectives fared, and what it cost beyond staying home.`,
		Example: "  caddy llm-failover incidents\n  caddy llm-failover incidents --limit 1 --markdown",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.addTo(cmd)
	cmd.Flags().IntVar(&f.limit, "limit", 10, "the most reports to show")
	cmd.Flags().BoolVar(&f.markdown, "markdown", false, "print Markdown")
	cmd.Flags().BoolVar(&f.json, "json", false, "print the admin API's JSON")
	return cmd
}

func (f *incidentsFlags) run(cmd *cobra.Command) error {
	if f.json && f.markdown {
		return errors.New("--json and --markdown are two formats; give one")
	}
	server, err := f.find()
	if err != nil {
		return err
	}
	var list operator.Incidents
	document, err := server.call(cmd.Context(), adminCall{method: http.MethodGet, route: fmt.Sprint("incidents?limit=", f.limit)}, &list)
	if err != nil {
		return err
	}
	if list.StoreError != "" {
		say(cmd.ErrOrStderr(), "The store cannot be read, so earlier reports are missing: %s\n", printable(list.StoreError))
	}
	if f.json {
		return printJSON(cmd.OutOrStdout(), document, false)
	}
	write := incident.Text
	if f.markdown {
		write = incident.Markdown
	}
	_, err = io.WriteString(cmd.OutOrStdout(), write(list.Incidents))
	return err
}
