package bench

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
)

const caddyPackage = "github.com/caddyllmfailover/caddy-llm-failover/cmd/caddy"

// BuildCaddy builds this checkout's Caddy into a directory, and returns its path.
func BuildCaddy(ctx context.Context, dir string) (string, error) {
	program := filepath.Join(dir, "caddy")
	if output, err := exec.CommandContext(ctx, "go", "build", "-o", program, caddyPackage).CombinedOutput(); err != nil {
		return "", fmt.Errorf("building cmd/caddy, which needs Go and the repository: %w\n%s", err, output)
	}
	return program, nil
}

// SelectProxies returns those named, or else all that are installed, and nginx's path if it is among them.
func SelectProxies(names []string) (proxies []Proxy, nginx string, err error) {
	all := []Proxy{Plugin, Bare, Nginx}
	for _, name := range names {
		if !slices.Contains(all, Proxy(name)) {
			return nil, "", fmt.Errorf("there is no proxy %q; choose from %s, %s, %s", name, Plugin, Bare, Nginx)
		}
	}
	nginx, missing := exec.LookPath(string(Nginx))
	if missing != nil && slices.Contains(names, string(Nginx)) {
		return nil, "", missing
	}
	return slices.DeleteFunc(all, func(proxy Proxy) bool {
		return proxy == Nginx && missing != nil || len(names) > 0 && !slices.Contains(names, string(proxy))
	}), nginx, nil
}
