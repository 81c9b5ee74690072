package pipeline_test

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

// nameServer answers for every name with its present servers, or fails while it has none.
type nameServer struct {
	address string
	servers atomic.Pointer[[]*target]
}

func newNameServer(t *testing.T, servers ...*target) *nameServer {
	socket, err := new(net.ListenConfig).ListenPacket(t.Context(), "udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { socket.Close() })
	n := &nameServer{address: socket.LocalAddr().String()}
	n.list(servers...)
	go func() {
		for packet := make([]byte, 1500); ; {
			size, from, err := socket.ReadFrom(packet)
			if err != nil {
				return
			}
			var message dnsmessage.Message
			if message.Unpack(packet[:size]) == nil {
				n.answer(&message)
				reply, _ := message.Pack()
				_, _ = socket.WriteTo(reply, from)
			}
		}
	}()
	return n
}

func (n *nameServer) list(servers ...*target) { n.servers.Store(&servers) }

// answer gives each server's SRV record a host of its own, whose name is its address.
func (n *nameServer) answer(message *dnsmessage.Message) {
	question, servers := message.Questions[0], *n.servers.Load()
	message.Response, message.Authoritative, message.Additionals = true, true, nil
	add := func(body dnsmessage.ResourceBody) {
		message.Answers = append(message.Answers, dnsmessage.Resource{Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class}, Body: body})
	}
	if own, err := netip.ParseAddr(strings.TrimSuffix(question.Name.String(), ".pod.test.")); err == nil {
		if question.Type == dnsmessage.TypeA {
			add(&dnsmessage.AResource{A: own.As4()})
		}
		return
	}
	if len(servers) == 0 {
		message.RCode = dnsmessage.RCodeServerFailure
	}
	for _, s := range servers {
		at := netip.MustParseAddrPort(s.Listener.Addr().String())
		switch question.Type {
		case dnsmessage.TypeA:
			add(&dnsmessage.AResource{A: at.Addr().As4()})
		case dnsmessage.TypeSRV:
			add(&dnsmessage.SRVResource{Port: at.Port(), Target: dnsmessage.MustNewName(at.Addr().String() + ".pod.test.")})
		}
	}
}

func TestReplicasComeAndGoByDNS(t *testing.T) {
	for kind, arguments := range map[string]string{"a": "", "srv": "_http._tcp.pool.test."} {
		t.Run(kind, func(t *testing.T) {
			old, fresh := newTarget(t, streams(wholeStream("old"))), unstartedTarget(t, streams(wholeStream("new")))
			_, port, _ := net.SplitHostPort(old.Listener.Addr().String())
			beside, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.2:"+port)
			if err != nil {
				testenv.Missing(t, "needs the loopback address 127.0.0.2: "+err.Error())
			}
			fresh.Listener.Close()
			fresh.Listener = beside
			fresh.Start()

			dns := newNameServer(t, old)
			app := targetBlock("pool", "http://pool.test.:"+port+"/v1",
				fmt.Sprintf("replicas %s %s {\nrefresh 10ms\nresolvers %s\n}", kind, arguments, dns.address), "transport http {\nresolvers "+dns.address+"\n}")
			p := startProxy(t, app)
			p.chat().from("pool", 1).is(wholeStream("old"))

			dns.list(old, fresh)
			eventually(t, "the new one ramps in", func() bool { return p.replicas("#.state") == `["serving","ramping"]` })
			dns.list(fresh)
			eventually(t, "the old one is gone", func() bool { return p.replicas("#") == "1" })
			p.chat().from("pool", 1).is(wholeStream("new"))

			dns.list()
			eventually(t, "the failure is logged", func() bool { return strings.Contains(p.log(), "of which the last 1 stay in use") })
			p.chat().from("pool", 1)
			p.reload("llm_proxy", app)
			p.chat().from("pool", 1)
		})
	}
}

func TestATargetWithNoReplicaYetIsPassedOver(t *testing.T) {
	dns, other := newNameServer(t), newTarget(t, streams(wholeStream("other")))
	p := startProxy(t, targetBlock("pool", "http://none.test./v1", "replicas a {\nresolvers "+dns.address+"\n}"), other.block("other", "tier 1"))
	p.chat().has("LLM-Target", "other")
}
