package embedded

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
)

// Config describes a proxy with one plain-HTTP site.
type Config struct {
	// Listen is HOST:PORT, where HOST is an IP address, localhost, or empty for
	// every interface. Port 0 picks a free one. Any Host header is accepted.
	Listen string
	// Global is Caddyfile text for the global options block.
	Global string
	// Site is Caddyfile text for the site block.
	Site string
	// Quiet silences Caddy's logs.
	Quiet bool
	// Admin opens the admin API on a free loopback port.
	Admin bool
}

// Caddyfile returns the text that Start loads, less its temporary storage.
func (c Config) Caddyfile() (string, error) {
	listen, err := parseListen(c.Listen)
	if err != nil {
		return "", err
	}
	return c.render(listen, address{}), nil
}

// Remote reports whether other machines could reach the proxy. It is false for an address that Start would refuse.
func (c Config) Remote() bool {
	listen, err := parseListen(c.Listen)
	return err == nil && !listen.ip.IsLoopback()
}

func (c Config) render(listen, admin address) string {
	global := "admin off\n"
	if admin.port != 0 {
		global = "admin " + admin.String() + "\n"
	}
	global += "persist_config off\nauto_https off\nservers {\nprotocols h1\n}\n"
	if c.Quiet {
		// Discarding the output instead would itself be announced on stderr.
		global += "log {\nlevel FATAL\n}\n"
	}
	// A host in the site's address would match the Host header and still
	// listen everywhere; bind does the opposite.
	text := fmt.Sprintf("{\n%s\n%s\n}\n\nhttp://:%d {\n%s\n%s\n}\n", global, c.Global, listen.port, listen.bind(), c.Site)
	return string(caddyfile.Format([]byte(text)))
}

var plainToken = regexp.MustCompile(`^[\w*./:=?&%+~-]+$`)

// Quote turns any text into exactly one Caddyfile token with that value, or
// says why it cannot. Braces are refused because Caddy expands {$VAR} and
// placeholders even inside quotes.
func Quote(text string) (string, error) {
	switch {
	case plainToken.MatchString(text):
		return text, nil
	case !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }):
		return "", fmt.Errorf("%q holds a character that cannot be printed", text)
	case strings.ContainsAny(text, "{}`"):
		return "", fmt.Errorf("%q holds a brace or a backtick, which a Caddyfile cannot carry literally", text)
	}
	return "`" + text + "`", nil
}

// address is a checked Config.Listen.
type address struct {
	ip   netip.Addr // the zero value means every interface
	port int
}

func parseListen(listen string) (address, error) {
	host, portText, err := net.SplitHostPort(listen)
	if err != nil {
		return address{}, fmt.Errorf("listen address %q is not HOST:PORT, such as 127.0.0.1:8080", listen)
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return address{}, fmt.Errorf("listen address %q: use a port from 0 to 65535", listen)
	}
	switch host {
	case "":
		return address{port: int(port)}, nil
	case "localhost":
		host = "127.0.0.1"
	}
	ip, err := netip.ParseAddr(host)
	if err != nil || ip.Zone() != "" {
		return address{}, fmt.Errorf("listen address %q: use an IP address or localhost as the host", listen)
	}
	return address{ip.Unmap(), int(port)}, nil
}

// network keeps 0.0.0.0 from also listening on IPv6, as Go would have it.
func (a address) network() string {
	if a.ip == netip.IPv4Unspecified() {
		return "tcp4"
	}
	return "tcp"
}

func (a address) bind() string {
	switch {
	case !a.ip.IsValid():
		return ""
	case a.ip.Is6():
		return "bind [" + a.ip.String() + "]"
	case a.network() != "tcp":
		return "bind " + a.network() + "/" + a.ip.String()
	}
	return "bind " + a.ip.String()
}

func (a address) String() string {
	if !a.ip.IsValid() {
		return ":" + strconv.Itoa(a.port)
	}
	return net.JoinHostPort(a.ip.String(), strconv.Itoa(a.port))
}
