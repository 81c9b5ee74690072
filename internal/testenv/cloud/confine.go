package cloud

import (
	"context"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
)

// Environment points every cloud library at the issuer, and turns off its search for a metadata
// service. Whatever else a process would send off loopback goes to the issuer too, as its proxy.
func (i *Issuer) Environment() []string {
	empty := i.File("")
	authority := i.File(string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: i.Secure.Certificate().Raw})))
	return append(i.libraryEnvironment(empty), "SSL_CERT_FILE="+authority, "HTTP_PROXY="+i.Plain.URL, "HTTPS_PROXY="+i.Plain.URL)
}

func (i *Issuer) libraryEnvironment(emptyFile string) []string {
	return []string{
		"AWS_EC2_METADATA_DISABLED=true", "AWS_ENDPOINT_URL_STS=" + i.Plain.URL,
		"AWS_CONFIG_FILE=" + emptyFile, "AWS_SHARED_CREDENTIALS_FILE=" + emptyFile,
		"GCE_METADATA_HOST=" + i.Plain.Listener.Addr().String(), "GOOGLE_APPLICATION_CREDENTIALS=" + emptyFile,
		"AZURE_TOKEN_CREDENTIALS=WorkloadIdentityCredential", "AZURE_AUTHORITY_HOST=" + i.Secure.URL,
	}
}

// Confine does for this process, until the test ends, what Environment does for another.
// It hides the machine's own credentials, and fails the test if a library dials off loopback.
func (i *Issuer) Confine() {
	t := i.t
	t.Helper()
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if prefix, _, _ := strings.Cut(name, "_"); prefix == "AWS" || prefix == "AZURE" || prefix == "GOOGLE" {
			t.Setenv(name, "") // restores it afterwards
			_ = os.Unsetenv(name)
		}
	}
	for _, variable := range i.libraryEnvironment(i.File("")) {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	standard, confined := http.DefaultTransport, i.Secure.Client().Transport.(*http.Transport).Clone()
	confined.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		if to, err := netip.ParseAddrPort(address); err != nil || !to.Addr().IsLoopback() {
			t.Errorf("a library tried to reach %s", address)
			return nil, fmt.Errorf("%s is not on loopback", address)
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	http.DefaultTransport = confined
	t.Cleanup(func() {
		http.DefaultTransport = standard
		confined.CloseIdleConnections()
	})
}
