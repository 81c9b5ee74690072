package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/litellm"
)

func importCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import",
		Short: "Turns another gateway's config into a Caddyfile",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(&cobra.Command{
		Use:   "litellm CONFIG.yaml",
		Short: "Prints a Caddyfile for a LiteLLM proxy's config",
		Long: `Prints a Caddyfile with the models, keys, weights and fallbacks of a LiteLLM
proxy's config. Comments at its top list all that could not be carried over.
Give - to read the config from standard input.`,
		Example: "  caddy llm-failover import litellm config.yaml > Caddyfile",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("name one file, as in: import litellm config.yaml")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error { return importLiteLLM(cmd, args[0]) },
	})
	return cmd
}

func importLiteLLM(cmd *cobra.Command, path string) error {
	config, name := cmd.InOrStdin(), "standard input"
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return errors.New(printable(err.Error()))
		}
		defer file.Close()
		config, name = file, path
	}
	result, err := litellm.Import(config, filepath.Dir(path))
	if err != nil {
		return errors.New(printable(fmt.Sprintf("%s: %v", name, err)))
	}
	if _, err := io.WriteString(cmd.OutOrStdout(), result.Caddyfile); err != nil {
		return err
	}
	say(cmd.ErrOrStderr(), "Imported %s on %s.", counted(result.Models, "model"), counted(result.Targets, "target"))
	if result.Omissions > 0 {
		say(cmd.ErrOrStderr(), " The comments at the top list %s that could not be carried over.", counted(result.Omissions, "thing"))
	}
	say(cmd.ErrOrStderr(), "\n")
	return nil
}
