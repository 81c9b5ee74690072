package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/embedded"
)

type runFlags struct {
	to, models     []string
	listen         string
	ttft           time.Duration
	ttftSet        bool
	admin          bool
	allowAnonymous bool
	printConfig    bool
}

func runCommand() *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run --to URL [--to URL]... --model NAME",
		Short: "Runs a failover proxy with no config file",
		Long: `Runs a proxy that tries the targets in the order given. Ctrl-C lets running
requests finish; a second Ctrl-C does not.

Keys come from the environment: LLM_KEY_1 for the first --to, LLM_KEY_2 for the
second, and so on. Without one, an https target at a provider's own host uses
that provider's usual variable: OPENAI_API_KEY, ANTHROPIC_API_KEY,
OPENROUTER_API_KEY, GROQ_API_KEY or AZURE_OPENAI_API_KEY. Azure keys belong to
one resource, so that one goes only to the host in AZURE_OPENAI_ENDPOINT or,
if that is unset, to the only Azure host given. Gemini uses GEMINI_API_KEY.
Bedrock (unless AWS_BEARER_TOKEN_BEDROCK is set), Vertex and Foundry use their
cloud's usual chain of credentials.

Each cloud has its own name for a model: --model NAME=FIRST,SECOND gives one for
each --to, in order.`,
		Example: "  caddy llm-failover run --to http://127.0.0.1:8000/v1 --to http://127.0.0.1:8001/v1 --model '*'",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			f.ttftSet = cmd.Flags().Changed("ttft")
			return f.run(cmd)
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&f.to, "to", nil, "a target's base `URL`, as an SDK would be given it; repeat for fallbacks")
	flags.StringArrayVar(&f.models, "model", nil, "a model to serve: `NAME`, NAME=THEIRS, NAME=FIRST,SECOND or a pattern such as '*'; repeatable")
	flags.StringVar(&f.listen, "listen", defaultListen, "the `address` to listen on")
	flags.DurationVar(&f.ttft, "ttft", 0, "the p95 objective for the first token (default 10s)")
	flags.BoolVar(&f.admin, "admin", false, "open a private admin port for status, explain and drain; any user of this machine can control the proxy through it")
	flags.BoolVar(&f.allowAnonymous, "allow-anonymous", false, "let whoever reaches a --listen address that is not loopback spend the targets' keys")
	flags.BoolVar(&f.printConfig, "print-config", false, "print the Caddyfile and exit")
	return cmd
}

func (f runFlags) run(cmd *cobra.Command) error {
	targets, err := parseTargets(f.to, os.Getenv)
	if err != nil {
		return err
	}
	config, err := f.config(targets)
	if err != nil {
		return err
	}
	if f.printConfig {
		if f.admin {
			return errors.New(`--admin picks its port at start, so it cannot be printed; leave it out, and delete the Caddyfile's "admin off"`)
		}
		text, err := config.Caddyfile()
		if err != nil {
			return err
		}
		_, err = io.WriteString(cmd.OutOrStdout(), text)
		return err
	}
	if err := checkKeys(targets, os.Getenv); err != nil {
		return err
	}

	if !f.allowAnonymous && config.Remote() && slices.ContainsFunc(targets, func(t target) bool { return t.keyVariable != "" }) {
		return fmt.Errorf("whoever reaches %s could spend the targets' keys; listen on 127.0.0.1, give tenants keys in a Caddyfile (see --print-config), "+
			"or add --allow-anonymous if only trusted callers can reach the address", f.listen)
	}

	ctx := cmd.Context()
	proxy, err := embedded.Start(ctx, config)
	if err != nil {
		return withListenHint(err)
	}
	proxy.ExitOnSignal()
	announce(cmd.OutOrStdout(), proxy, targets, config.Remote())
	if f.admin {
		say(cmd.OutOrStdout(), "To see where traffic goes and why:\n  %s\n", statusLine(os.Args[0], proxy.AdminAddress()))
	}
	<-ctx.Done()
	return proxy.Stop()
}

func withListenHint(err error) error {
	if errors.Is(err, embedded.ErrCannotListen) {
		return fmt.Errorf("%w; choose another address with --listen", err)
	}
	return err
}

var shellWord = regexp.MustCompile(`^[\w./:@+-]+$`)

// statusLine names the program as it was started, since the caddy on PATH may lack the plugin.
func statusLine(program, admin string) string {
	if runtime.GOOS != "windows" && !shellWord.MatchString(program) {
		program = "'" + strings.ReplaceAll(program, "'", `'\''`) + "'"
	}
	return program + " llm-failover status --address " + admin
}

func announce(w io.Writer, proxy *embedded.Proxy, targets []target, remote bool) {
	say(w, "Serving %s/v1 until Ctrl-C. Targets, in order:\n", proxy.URL())
	for _, t := range targets {
		key := "no key"
		if t.keyVariable != "" {
			key = "key from " + t.keyVariable
		} else if t.cloud != "" {
			key = string(t.cloud) + " credentials"
		}
		say(w, "  %s  %s://%s%s  (%s)\n", t.name(), t.url.Scheme, t.url.Host, t.url.EscapedPath(), key)
	}
	if remote {
		say(w, "Warning: the proxy asks for no key, so anyone who can reach it can use these targets.\n")
	}
}

func (f runFlags) config(targets []target) (embedded.Config, error) {
	lines := []string{"llm_failover {"}
	for tier, t := range targets {
		lines = append(lines, fmt.Sprintf("target %s %s {", t.name(), t.quotedURL), fmt.Sprintf("tier %d", tier))
		if t.provider != "" {
			lines = append(lines, "provider "+t.provider)
		}
		if t.keyVariable != "" {
			lines = append(lines, "api_key {env."+t.keyVariable+"}")
		}
		if t.cloud != "" {
			lines = append(lines, "credentials "+string(t.cloud))
		}
		models, err := modelLines(f.models, tier, len(targets))
		if err != nil {
			return embedded.Config{}, err
		}
		lines = append(lines, models...)
		lines = append(lines, "}")
	}
	if f.ttftSet {
		if f.ttft <= 0 {
			return embedded.Config{}, fmt.Errorf("--ttft is %v; use a positive duration such as 800ms", f.ttft)
		}
		lines = append(lines, "class default {", "ttft p95 "+f.ttft.String(), "}")
	}
	lines = append(lines, "}")
	config := embedded.Config{Listen: f.listen, Global: strings.Join(lines, "\n"), Site: "llm_proxy", Admin: f.admin}
	if f.allowAnonymous {
		config.Site += " {\nallow_anonymous\n}"
	}
	return config, nil
}

// modelLines are those of the target at this place among so many.
func modelLines(models []string, place, targets int) ([]string, error) {
	if len(models) == 0 {
		return nil, errors.New("no --model given; name the model that clients ask for, or use --model '*' for any")
	}
	var lines []string
	seen := map[string]bool{}
	for _, model := range models {
		names := strings.SplitN(model, "=", 2)
		if len(names) == 2 && strings.Contains(names[1], ",") {
			each := strings.Split(names[1], ",")
			if len(each) != targets {
				return nil, fmt.Errorf("--model %q has %d names for %d targets; give one for all, or one for each --to", model, len(each), targets)
			}
			names[1] = each[place]
		}
		line := "model"
		for i := range names {
			names[i] = strings.TrimSpace(names[i])
			if names[i] == "" {
				return nil, fmt.Errorf("--model %q has an empty name; use NAME or NAME=THEIRS", model)
			}
			token, err := embedded.Quote(names[i])
			if err != nil {
				return nil, fmt.Errorf("--model: %w", err)
			}
			line += " " + token
		}
		if seen[names[0]] {
			return nil, fmt.Errorf("--model %q is given twice; each applies to every target", names[0])
		}
		seen[names[0]] = true
		lines = append(lines, line)
	}
	return lines, nil
}
