package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/tidwall/sjson"
	"golang.org/x/net/http/httpguts"
	"golang.org/x/term"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/operator"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/status"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

type explainFlags struct {
	adminFlags
	model, path, host, tenant, class string
	headers                          []string
	json                             bool
}

func explainCommand() *cobra.Command {
	var f explainFlags
	cmd := &cobra.Command{
		Use:   "explain [FILE | --model NAME]",
		Short: "Shows what would happen to a request, and sends it to no target",
		Long: `Shows a request's class, each gate's verdict on each target, the first choice
and the hedge time. Nothing is sent to a target.

The request's body comes from FILE or standard input. With only --model, it is a
short request that streams if its API can.`,
		Example: "  caddy llm-failover explain --model llama-3-70b -H 'X-Workload: batch'\n  caddy llm-failover explain request.json --path /v1/messages --tenant acme",
		Args:    cobra.MaximumNArgs(1),
		RunE:    f.run,
	}
	f.addTo(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.model, "model", "", "the model's `name`, in place of the body's")
	flags.StringVar(&f.path, "path", operator.DefaultPath, "the request's `path`")
	flags.StringVar(&f.host, "host", "", "the request's `host`, where there are several sites")
	flags.StringArrayVarP(&f.headers, "header", "H", nil, "a request `header`, as 'Name: value'; repeatable")
	flags.StringVar(&f.tenant, "tenant", "", "the tenant's `name`, in place of its key")
	flags.StringVar(&f.class, "class", "", "the class's `name`, in place of the classify rules")
	flags.BoolVar(&f.json, "json", false, "print the admin API's JSON")
	return cmd
}

func (f *explainFlags) run(cmd *cobra.Command, args []string) error {
	header, err := parseHeaders(f.headers)
	if err != nil {
		return err
	}
	body, err := f.body(cmd.InOrStdin(), args)
	if err != nil {
		return err
	}
	server, err := f.find()
	if err != nil {
		return err
	}
	query := url.Values{"path": {f.path}, "host": {cmp.Or(f.host, header.Get("Host"))}, "tenant": {f.tenant}, "class": {f.class}}
	var explanation status.Explanation
	document, err := server.call(cmd.Context(), adminCall{http.MethodPost, "explain?" + query.Encode(), header, body}, &explanation)
	if err != nil {
		return err
	}
	if f.json {
		return printJSON(cmd.OutOrStdout(), document, false)
	}
	_, err = io.WriteString(cmd.OutOrStdout(), drawExplanation(explanation).String())
	return err
}

// parseHeaders never quotes a line, which may hold a key.
func parseHeaders(lines []string) (http.Header, error) {
	header := http.Header{}
	for i, line := range lines {
		name, value, ok := strings.Cut(line, ":")
		name, value = http.CanonicalHeaderKey(strings.TrimSpace(name)), strings.TrimSpace(value)
		if !ok || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, fmt.Errorf("-H number %d is not a header; write it as 'Name: value', on one line", i+1)
		}
		header.Add(name, value)
	}
	return header, nil
}

func (f *explainFlags) body(stdin io.Reader, args []string) (body []byte, err error) {
	file, isFile := stdin.(*os.File)
	switch {
	case len(args) == 1 && args[0] != "-":
		body, err = os.ReadFile(args[0])
	case len(args) == 0 && f.model != "":
		body = shortRequest(f.path)
	case len(args) == 1 || !isFile || !term.IsTerminal(int(file.Fd())):
		body, err = io.ReadAll(stdin)
	}
	// Some editors start a file with a byte order mark.
	body = bytes.TrimPrefix(body, []byte("\ufeff"))
	switch {
	case err != nil:
		return nil, errors.New(printable(err.Error()))
	case len(bytes.TrimSpace(body)) == 0:
		return nil, errors.New("there is no request to explain; give a file or standard input with its JSON body, or just --model NAME")
	case f.model == "":
		return body, nil
	case !json.Valid(body):
		return nil, errors.New("the body is not JSON, so --model cannot be put into it")
	}
	return sjson.SetBytes(body, "model", f.model)
}

func shortRequest(path string) []byte {
	path, _, _ = strings.Cut(path, "?")
	api := wire.Lookup(path)
	if api == nil {
		return []byte("{}")
	}
	return fmt.Appendf(nil, `{%s,"stream":%t}`, api.PromptMember("Hello"), api.Streams())
}
