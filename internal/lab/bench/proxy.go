package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// Proxy names a contender.
type Proxy string

// The proxies. Ratios are to Bare.
const (
	Plugin Proxy = "plugin"
	Bare   Proxy = "caddy"
	Nginx  Proxy = "nginx"
)

const startTimeout = time.Minute

// caddyfile takes the admin address, the app, the site's address and its handler.
const caddyfile = `{
	admin %s
	persist_config off
	auto_https off
	%s
}
http://%s {
	bind 127.0.0.1
	%s
}
`

// pluginApp sets only what describes the targets. Each renames the model, as most do.
const pluginApp = `llm_failover {
		local_region here
		target local http://%[1]s/v1 {
			model %[4]s %[5]s
		}
		target near http://%[2]s/v1 {
			region near
			model %[4]s %[5]s
		}
		target far http://%[3]s/v1 {
			region far
			model %[4]s %[5]s
		}
	}`

// bareHandler keeps as many connections as the plugin does.
const bareHandler = `reverse_proxy %s {
		flush_interval -1
		transport http {
			keepalive_idle_conns_per_host 1024
			compression off
		}
	}`

// nginxConfig runs one process, so that its accounting is complete. Paths are under its private directory.
const nginxConfig = `daemon off;
master_process off;
pid nginx.pid;
events { worker_connections 16384; }
http {
	access_log off;
	client_body_temp_path body;
	proxy_temp_path proxy;
	fastcgi_temp_path fastcgi;
	uwsgi_temp_path uwsgi;
	scgi_temp_path scgi;
	client_max_body_size 32m;
	keepalive_requests 1000000;
	upstream target {
		server %s;
		keepalive 1024;
		keepalive_requests 1000000;
	}
	server {
		listen %s backlog=4096;
		location / {
			proxy_pass http://target;
			proxy_http_version 1.1;
			proxy_set_header Connection "";
			proxy_buffering off;
			proxy_request_buffering off;
			proxy_read_timeout 10m;
		}
	}
}
`

// process is a running proxy.
type process struct {
	// admin is empty unless the process is to be profiled.
	address, admin string
	dir            string
	cmd            *exec.Cmd
	exited         chan struct{}
}

// start gives the proxy a private home and none of the caller's environment. The caller stops it.
func (o Options) start(ctx context.Context, proxy Proxy, u *upstream, withAdmin bool) (_ *process, err error) {
	p := &process{exited: make(chan struct{})}
	if p.address, p.admin, err = freeAddresses(ctx); err != nil {
		return nil, err
	}
	if !withAdmin {
		p.admin = ""
	}
	if p.dir, err = os.MkdirTemp("", "llm-failover-bench"); err != nil {
		return nil, err
	}
	if err := o.launch(ctx, p, proxy, u.addresses); err != nil {
		return nil, errors.Join(err, os.RemoveAll(p.dir))
	}
	if err := p.untilListening(ctx); err != nil {
		defer p.stop()
		return nil, p.explain(err)
	}
	return p, nil
}

func (o Options) launch(ctx context.Context, p *process, proxy Proxy, to []string) error {
	file, admin := filepath.Join(p.dir, "config"), cmp.Or(p.admin, "off")
	p.cmd = exec.CommandContext(ctx, o.Caddy, "run", "--config", file, "--adapter", "caddyfile")
	var config string
	switch proxy {
	case Plugin:
		config = fmt.Sprintf(caddyfile, admin, fmt.Sprintf(pluginApp, to[0], to[1], to[2], clientModel, upstreamModel), p.address, "llm_proxy")
	case Bare:
		config = fmt.Sprintf(caddyfile, admin, "", p.address, fmt.Sprintf(bareHandler, to[0]))
	case Nginx:
		config = fmt.Sprintf(nginxConfig, to[0], p.address)
		p.cmd = exec.CommandContext(ctx, o.Nginx, "-p", p.dir, "-c", file, "-e", "stderr")
	}
	if err := os.WriteFile(file, []byte(config), 0o600); err != nil {
		return err
	}
	log, err := os.Create(p.logFile())
	if err != nil {
		return err
	}
	defer log.Close()
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.Env = log, log, []string{"HOME=" + p.dir, "TMPDIR=" + p.dir}
	if err := p.cmd.Start(); err != nil {
		return err
	}
	go func() {
		_ = p.cmd.Wait() // its log says why it ended
		close(p.exited)
	}()
	return nil
}

// freeAddresses holds both ports together, so that they differ.
func freeAddresses(ctx context.Context) (first, second string, err error) {
	var addresses [2]string
	for i := range addresses {
		listener, err := listen(ctx)
		if err != nil {
			return "", "", err
		}
		defer listener.Close()
		addresses[i] = listener.Addr().String()
	}
	return addresses[0], addresses[1], nil
}

func (p *process) untilListening(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		select {
		case <-p.exited:
			return errors.New("it ended before it listened")
		case <-ctx.Done():
			return fmt.Errorf("waiting for it to listen: %w", ctx.Err())
		case <-time.After(20 * time.Millisecond):
		}
		if conn, err := new(net.Dialer).DialContext(ctx, "tcp", p.address); err == nil {
			return conn.Close()
		}
	}
}

func (p *process) logFile() string { return filepath.Join(p.dir, "log") }

// explain adds the end of the process's log to an error.
func (p *process) explain(err error) error {
	const shown = 1500
	log, _ := os.ReadFile(p.logFile())
	if err == nil || len(log) == 0 {
		return err
	}
	return fmt.Errorf("%w; its log ends:\n%s", err, log[max(0, len(log)-shown):])
}

func (p *process) stop() {
	_ = p.cmd.Process.Kill() // it may have ended already
	<-p.exited
	_ = os.RemoveAll(p.dir)
}
