package embedded

import (
	"errors"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"pgregory.net/rapid"
)

var teapot = Config{Listen: "127.0.0.1:0", Site: "respond 418", Quiet: true}

func start(t *testing.T) *Proxy {
	t.Helper()
	proxy, err := Start(t.Context(), teapot)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := proxy.Stop(); err != nil {
			t.Error(err)
		}
		if _, err := os.Stat(proxy.storage); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("storage after Stop: %v", err)
		}
	})
	return proxy
}

func TestBindsOneAddressAndAcceptsAnyHost(t *testing.T) {
	proxy := start(t)
	app, err := caddy.ActiveContext().App("http")
	if err != nil {
		t.Fatal(err)
	}
	var bound []string
	for _, server := range app.(*caddyhttp.App).Servers {
		for _, listener := range server.Listeners() {
			bound = append(bound, "http://"+listener.Addr().String())
		}
	}
	if !slices.Equal(bound, []string{proxy.URL()}) {
		t.Errorf("bound %v, want only %s", bound, proxy.URL())
	}

	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, proxy.URL(), http.NoBody)
	if err != nil {
		t.Fatal(err)
	}
	req.Host = "llm.example"
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusTeapot {
		t.Errorf("status %d", resp.StatusCode)
	}
}

func TestRefusesAPortThatAnotherCaddyHolds(t *testing.T) {
	second := teapot
	second.Listen = start(t).listen.String()
	if _, err := Start(t.Context(), second); !errors.Is(err, ErrCannotListen) {
		t.Errorf("same port: %v", err)
	}
	if _, err := Start(t.Context(), teapot); err == nil {
		t.Error("a second proxy replaced the first")
	}
}

func TestRefusedConfigLeavesRoomForTheNext(t *testing.T) {
	bad := teapot
	bad.Site = "no_such_directive"
	if _, err := Start(t.Context(), bad); err == nil || !strings.Contains(err.Error(), bad.Site) {
		t.Fatalf("got %v", err)
	}
	start(t)
}

func TestListenAddresses(t *testing.T) {
	for listen, want := range map[string]string{
		"localhost:81": "http://:81 {\n\tbind 127.0.0.1\n",
		"[::1]:81":     "http://:81 {\n\tbind [::1]\n",
		"0.0.0.0:81":   "http://:81 {\n\tbind tcp4/0.0.0.0\n",
		":81":          "http://:81 {\n\trespond",
	} {
		got, err := Config{Listen: listen, Site: "respond"}.Caddyfile()
		if err != nil || !strings.Contains(got, want) || !strings.Contains(got, "admin off") {
			t.Errorf("%s: got %v\n%s", listen, err, got)
		}
	}
	for _, listen := range []string{"", "8080", "127.0.0.1:http", "127.0.0.1:70000", "a b:80"} {
		if _, err := (Config{Listen: listen}).Caddyfile(); err == nil {
			t.Errorf("%q was accepted", listen)
		}
	}
}

func TestQuotedTextStaysOneToken(t *testing.T) {
	t.Setenv("A", "expanded")
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringOfN(rapid.RuneFrom([]rune("Aa*/ \"\\#<$é\n{}`")), 0, 6, -1).Draw(t, "text")
		token, err := Quote(text)
		if unsafe := strings.ContainsAny(text, "\n{}`"); unsafe != (err != nil) {
			t.Fatalf("Quote: %v", err)
		} else if unsafe {
			return
		}
		rendered := Config{Site: "respond " + token + " 200"}.render(address{port: 81}, address{})
		blocks, err := caddyfile.Parse("Caddyfile", []byte(rendered))
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, parsed := range blocks[1].Segments[0] {
			got = append(got, parsed.Text)
		}
		if !slices.Equal(got, []string{"respond", text, "200"}) {
			t.Fatalf("parsed as %q", got)
		}
	})
}
