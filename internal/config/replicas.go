package config

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/replica"
)

// defaultRefresh replaces the stock minute, in which a rolling restart can replace every pod.
const defaultRefresh = caddy.Duration(5 * time.Second)

// ReplicaOptions says which servers stand behind a target. Exactly one field is set.
type ReplicaOptions struct {
	// A fixed list, each as host or host:port. The port defaults to the URL's.
	Addresses []string `json:"addresses,omitempty"`
	// reverse_proxy's source of A and AAAA records. Its name and port default to the URL's, and refresh to 5s.
	A *reverseproxy.AUpstreams `json:"a,omitempty"`
	// reverse_proxy's source of SRV records. Its refresh defaults to 5s.
	SRV *reverseproxy.SRVUpstreams `json:"srv,omitempty"`
}

// Replicas is a checked ReplicaOptions. Its sources are unprovisioned.
type Replicas struct {
	ReplicaOptions
	Rules replica.Rules
}

// resolve also has the transport check each replica's certificate against the URL's host.
func (o *ReplicaOptions) resolve(c checker, endpoint *Endpoint) {
	if o == nil {
		return
	}
	base, r := endpoint.URL, new(Replicas)
	switch {
	case len(o.Addresses) > 0 && o.A == nil && o.SRV == nil:
		r.Addresses = c.key("addresses").replicaList(o.Addresses, PortOf(base))
	case o.Addresses == nil && o.A != nil && o.SRV == nil:
		r.A = c.aRecords(*o.A, base)
	case o.Addresses == nil && o.A == nil && o.SRV != nil:
		r.SRV = c.srvRecords(*o.SRV)
	default:
		c.failf("replicas needs exactly one of addresses, a and srv")
	}
	endpoint.Replicas = r
	if base.Scheme == "https" {
		transport := *cmp.Or(endpoint.Transport, new(reverseproxy.HTTPTransport))
		transport.TLS = new(*cmp.Or(transport.TLS, new(reverseproxy.TLSConfig)))
		transport.TLS.ServerName = cmp.Or(transport.TLS.ServerName, base.Hostname())
		endpoint.Transport = &transport
	}
}

// PortOf gives a URL's port, or its scheme's.
func PortOf(u *url.URL) string {
	if u.Scheme == "https" {
		return cmp.Or(u.Port(), "443")
	}
	return cmp.Or(u.Port(), "80")
}

func (c checker) replicaList(written []string, port string) (addresses []string) {
	if len(written) > replica.Most {
		c.failf("replicas lists %d addresses; use at most %d, or split the target", len(written), replica.Most)
	}
	for i, text := range written {
		address := c.index(i).replicaAddress(text, port)
		if address != "" && slices.Contains(addresses, address) {
			c.index(i).failf("replicas has %s twice; remove one", address)
		}
		addresses = append(addresses, address)
	}
	return addresses
}

var hostName = regexp.MustCompile(`^[a-z0-9_]([a-z0-9_.-]*[a-z0-9.])?$`)

// replicaAddress is empty after a mistake, and when it depends on an environment that must not be read.
func (c checker) replicaAddress(written, defaultPort string) string {
	text, known := c.expandURL(written)
	if !known {
		return ""
	}
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host, port = strings.TrimSuffix(strings.TrimPrefix(text, "["), "]"), defaultPort
	}
	ip, notIP := netip.ParseAddr(host)
	switch {
	case strings.Contains(text, "/"):
		c.failf("replicas has %s; write only host:port, as the target's URL gives the scheme and the path", showURL(written))
	case strings.Contains(text, ","):
		c.failf("replicas has %s; separate the addresses with spaces, not commas", showURL(written))
	case port == "" || !validPort(port):
		c.failf("replicas has %s; use one port, from 1 to 65535", showURL(written))
	case notIP == nil:
		return net.JoinHostPort(ip.String(), port)
	case strings.Trim(host, "0123456789.") == "" || !hostName.MatchString(strings.ToLower(host)):
		c.failf("replicas has %s; write a host and its port together, such as 10.0.0.5:8000", showURL(written))
	default:
		return net.JoinHostPort(strings.ToLower(host), port)
	}
	return ""
}

func (c checker) aRecords(source reverseproxy.AUpstreams, base *url.URL) *reverseproxy.AUpstreams {
	source.Name = cmp.Or(c.dnsName(source.Name), base.Hostname())
	port, _ := c.expandURL(source.Port)
	if !validPort(port) {
		c.failf("replicas a has the port %q; use a port from 1 to 65535, and write: replicas a NAME PORT", source.Port)
	}
	source.Port, source.Refresh = cmp.Or(port, PortOf(base)), c.refresh(source.Refresh)
	return &source
}

func (c checker) srvRecords(source reverseproxy.SRVUpstreams) *reverseproxy.SRVUpstreams {
	switch {
	case source.Name == "":
		c.failf("replicas srv lacks a name; write: replicas srv _http._tcp.NAME")
	case (source.Service == "") != (source.Proto == ""):
		c.failf("replicas srv has only one of service and proto; give both, or write them in the name")
	case source.DialNetwork != "":
		c.failf("replicas srv has dial_network, but replicas are always reached by TCP; remove it")
	}
	source.Name, source.Refresh = c.dnsName(source.Name), c.refresh(source.Refresh)
	return &source
}

func (c checker) dnsName(written string) string {
	name, known := c.expandURL(written)
	if known && name != "" && !hostName.MatchString(strings.ToLower(name)) {
		c.failf("replicas has the name %s; give only a DNS name, with no scheme or port", showURL(written))
	}
	return name
}

func (c checker) refresh(written caddy.Duration) caddy.Duration {
	if written < 0 {
		c.failf("replicas has a negative refresh; use a duration above zero")
	}
	return cmp.Or(written, defaultRefresh)
}

// resolveReplicaRules has replicas leave and return as the default class's targets do.
func (r *Resolved) resolveReplicaRules() {
	hysteresis := r.Classes[DefaultClass].Admission.Hysteresis
	for _, target := range r.Policy.Targets {
		if replicas := r.Endpoints[target.Name].Replicas; replicas != nil {
			replicas.Rules = replicaRules(target, hysteresis)
		}
	}
}

func replicaRules(t admission.Target, h admission.Hysteresis) replica.Rules {
	return replica.Rules{Enter: h.Enter, Dwell: h.Dwell, Ramp: h.Ramp, ColdStart: t.ColdStart, ProbeInterval: t.ProbeInterval, ProbeOnlySuspect: t.ProbeOnlySuspect}
}
