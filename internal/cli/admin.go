package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"regexp"
	"time"

	"github.com/caddyserver/caddy/v2"
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/operator"
)

const adminTimeout = 30 * time.Second

// adminFlags find the admin endpoint as Caddy's own commands do.
type adminFlags struct{ address, config, adapter string }

func (f *adminFlags) addTo(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.address, "address", "", "the admin endpoint's `address` (default: that of --config, else $CADDY_ADMIN, else localhost:2019)")
	flags.StringVarP(&f.config, "config", "c", "", "a config `file` that names the admin endpoint")
	flags.StringVarP(&f.adapter, "adapter", "a", "", "the `name` of the adapter for --config")
}

// plainURL matches an address that was pasted as a URL.
var plainURL = regexp.MustCompile(`^http://([^/]+)/?$`)

func (f adminFlags) find() (admin, error) {
	address, err := caddycmd.DetermineAdminAPIAddress(plainURL.ReplaceAllString(f.address, "$1"), nil, f.config, f.adapter)
	if err != nil {
		return admin{}, fmt.Errorf("--config: %s", printable(err.Error()))
	}
	return admin{address}, nil
}

// admin is the admin endpoint of a running Caddy.
type admin struct{ address string }

// adminCall is a request to a route under operator.Prefix.
type adminCall struct {
	method, route string
	header        http.Header
	body          []byte
}

// call decodes the answer into result, and also returns it as it came.
func (a admin) call(ctx context.Context, c adminCall, result any) ([]byte, error) {
	type answer struct {
		body []byte
		err  error
	}
	// Caddy's client takes no context. One that is given up on ends with the process.
	answered := make(chan answer, 1)
	go func() {
		body, err := a.send(c)
		answered <- answer{body, err}
	}()
	select {
	case <-ctx.Done():
		return nil, errors.New("interrupted before Caddy answered")
	case <-time.After(adminTimeout):
		return nil, fmt.Errorf("the admin endpoint at %s gave no answer in %s", printable(a.address), adminTimeout)
	case got := <-answered:
		if got.err != nil {
			return nil, errors.New(printable(a.describe(got.err)))
		}
		if err := json.Unmarshal(got.body, result); err != nil {
			return nil, errors.New(printable(a.notOurs()))
		}
		return got.body, nil
	}
}

func (a admin) send(c adminCall) ([]byte, error) {
	// Each call gets a transport of its own, whose idle connection would stay open.
	header := http.Header{"Connection": {"close"}}
	maps.Copy(header, c.header)
	response, err := caddycmd.AdminAPIRequest(a.address, c.method, operator.Prefix+c.route, header, bytes.NewReader(c.body))
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(response.Body)
}

// refusedCall matches the error in which Caddy's client gives the status and body of a refusal.
var refusedCall = regexp.MustCompile(`(?s)^caddy responded with error: HTTP (\d+): (.*)`)

func (a admin) describe(err error) string {
	match := refusedCall.FindStringSubmatch(err.Error())
	if match == nil {
		return fmt.Sprintf("cannot reach Caddy's admin endpoint at %s (%v); start Caddy, or name its endpoint with --address or --config", a.address, err)
	}
	var refusal caddy.APIError
	if json.Unmarshal([]byte(match[2]), &refusal) != nil || refusal.Message == "" {
		return "HTTP " + match[1] + ": " + a.notOurs()
	}
	return refusal.Message
}

func (a admin) notOurs() string {
	return a.address + " is not the admin endpoint of a Caddy with this plugin; name that one with --address or --config"
}
