// Package cloud has stand-ins for the clouds, on loopback: their token services and their
// model endpoints. It shares no code with the proxy, nor with the libraries that the proxy uses.
package cloud

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// What a client must present to an Issuer.
const (
	// AccessKey and SecretKey are an AWS user's, who may call a model or assume Role with ExternalID.
	AccessKey  = "AKIDOFTHETESTUSER"
	SecretKey  = "secret/of/the+test+user"
	Role       = "arn:aws:iam::123456789012:role/llm"
	ExternalID = "outside"
	// Tenant and Client name an Azure application.
	Tenant = "the-tenant"
	Client = "the-client"
	// FirstProof is the federated token, or the client secret, that an issuer takes until it is told of another.
	FirstProof = "proof-of-identity-1"
)

// State is how a token service behaves.
type State int

// The states.
const (
	Up State = iota
	// Down answers 400 with an error that repeats all that it was sent.
	Down
	// Hung answers nothing.
	Hung
)

// Issuer is the token service of all three clouds.
type Issuer struct {
	// Plain serves AWS's STS and Google's token URLs. Secure serves Entra, which must be https.
	Plain, Secure *httptest.Server

	t  testing.TB
	mu sync.Mutex
	// expiries holds each token ever issued. A revoked one has the zero time.
	expiries map[string]time.Time
	scopes   map[string]string
	life     time.Duration
	state    State
	proof    string
	asked    int
}

// NewIssuer gives tokens that last for life, in whole seconds.
func NewIssuer(t testing.TB, life time.Duration) *Issuer {
	t.Helper()
	i := &Issuer{t: t, expiries: make(map[string]time.Time), scopes: make(map[string]string), life: life, proof: FirstProof}
	i.Plain, i.Secure = httptest.NewServer(i), httptest.NewTLSServer(i)
	t.Cleanup(func() {
		for _, server := range []*httptest.Server{i.Plain, i.Secure} {
			server.CloseClientConnections()
			server.Close()
		}
	})
	return i
}

func (i *Issuer) locked(do func()) {
	i.mu.Lock()
	defer i.mu.Unlock()
	do()
}

// Set changes how it behaves.
func (i *Issuer) Set(state State) { i.locked(func() { i.state = state }) }

// Expect makes it take only this federated token or client secret.
func (i *Issuer) Expect(proof string) { i.locked(func() { i.proof = proof }) }

// Revoke ends every token issued so far.
func (i *Issuer) Revoke() {
	i.locked(func() {
		for token := range i.expiries {
			i.expiries[token] = time.Time{}
		}
	})
}

// Issued lists every token so far.
func (i *Issuer) Issued() (tokens []string) {
	i.locked(func() { tokens = slices.Collect(maps.Keys(i.expiries)) })
	return tokens
}

// Asked counts the requests that it has had.
func (i *Issuer) Asked() (count int) {
	i.locked(func() { count = i.asked })
	return count
}

func (i *Issuer) honours(token, scope string) (valid bool) {
	i.locked(func() {
		valid = time.Now().Before(i.expiries[token]) && slices.Contains(strings.Fields(i.scopes[token]), scope)
	})
	return valid
}

func (i *Issuer) issue(scope string) (token string, expires time.Time) {
	token, expires = "token-"+rand.Text(), time.Now().Add(i.life)
	i.locked(func() { i.expiries[token], i.scopes[token] = expires, scope })
	return token, expires
}

func (i *Issuer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body := readBody(r)
	var state State
	var proof string
	i.locked(func() { i.asked, state, proof = i.asked+1, i.state, i.proof })
	if state == Hung {
		<-r.Context().Done()
		return
	}
	_ = r.ParseForm() // a bad form proves nothing
	form := r.PostForm
	switch {
	case strings.HasSuffix(r.URL.Path, "/openid-configuration"):
		tenant := i.Secure.URL + "/" + Tenant
		writeJSON(w, http.StatusOK, `{"token_endpoint":%q,"authorization_endpoint":%q,"issuer":%q}`,
			tenant+"/oauth2/v2.0/token", tenant+"/oauth2/v2.0/authorize", tenant+"/v2.0")
	case form.Has("Action"):
		user := form.Get("Action") == "AssumeRole" && form.Get("ExternalId") == ExternalID && i.signedFor(r, body, "sts") == nil
		i.serveSTS(w, form.Get("Action"), body, state == Up && form.Get("RoleArn") == Role && (user || form.Get("WebIdentityToken") == proof))
	case state == Up && form.Has("assertion") && assertedScope(form.Get("assertion")) != "":
		i.grant(w, assertedScope(form.Get("assertion")))
	case state == Up && form.Get("subject_token") == proof,
		state == Up && form.Get("client_id") == Client && form.Get("client_assertion")+form.Get("client_secret") == proof:
		i.grant(w, form.Get("scope"))
	default:
		writeJSON(w, http.StatusBadRequest, `{"error":"invalid_grant","error_description":%q}`, body)
	}
}

func (i *Issuer) grant(w http.ResponseWriter, scope string) {
	token, _ := i.issue(scope)
	writeJSON(w, http.StatusOK, `{"access_token":%q,"token_type":"Bearer","expires_in":%d}`, token, int(i.life.Seconds()))
}

// sessionKey and sessionSecret go with every session token.
const sessionKey, sessionSecret, awsScope = "ASIAOFTHETESTROLE", "secret/of/the+test+role", "aws"

func (i *Issuer) serveSTS(w http.ResponseWriter, action string, body []byte, allowed bool) {
	w.Header().Set("Content-Type", "text/xml")
	if !allowed {
		w.WriteHeader(http.StatusBadRequest)
		_, _ = fmt.Fprintf(w, "<ErrorResponse><Error><Code>AccessDenied</Code><Message><![CDATA[%s]]></Message></Error></ErrorResponse>", body)
		return
	}
	token, expires := i.issue(awsScope)
	_, _ = fmt.Fprintf(w, "<%[1]sResponse><%[1]sResult><Credentials><AccessKeyId>%s</AccessKeyId><SecretAccessKey>%s</SecretAccessKey>"+
		"<SessionToken>%s</SessionToken><Expiration>%s</Expiration></Credentials></%[1]sResult></%[1]sResponse>",
		action, sessionKey, sessionSecret, token, expires.UTC().Format(time.RFC3339Nano))
}

var accountKey = sync.OnceValue(func() *rsa.PrivateKey {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		panic(err)
	}
	return key
})

// assertedScope reads a service account's JWT, and is empty unless the account signed it.
func assertedScope(assertion string) string {
	parts := strings.Split(assertion, ".")
	if len(parts) != 3 {
		return ""
	}
	digest := sha256.Sum256([]byte(parts[0] + "." + parts[1]))
	signature, _ := base64.RawURLEncoding.DecodeString(parts[2])
	payload, _ := base64.RawURLEncoding.DecodeString(parts[1])
	var claims struct{ Scope string }
	if rsa.VerifyPKCS1v15(&accountKey().PublicKey, crypto.SHA256, digest[:], signature) != nil || json.Unmarshal(payload, &claims) != nil {
		return ""
	}
	return claims.Scope
}

// File writes a file that lasts as long as the test, and returns its path.
func (i *Issuer) File(contents string) string {
	i.t.Helper()
	path := filepath.Join(i.t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(contents), 0o600); err != nil {
		i.t.Fatal(err)
	}
	return path
}

// ServiceAccount returns the path of a Google service account's key.
func (i *Issuer) ServiceAccount() string {
	key := pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(accountKey())})
	return i.File(fmt.Sprintf(`{"type":"service_account","client_email":"llm@example.test","private_key":%q,"token_uri":%q}`, key, i.Plain.URL+"/token"))
}

// WorkloadIdentity returns the path of a Google configuration that trades the token in a file.
func (i *Issuer) WorkloadIdentity(tokenFile string) string {
	return i.File(fmt.Sprintf(`{"type":"external_account","audience":"//iam.example.test/pool","subject_token_type":"urn:ietf:params:oauth:token-type:jwt",`+
		`"token_url":%q,"credential_source":{"file":%q}}`, i.Plain.URL+"/v1/token", tokenFile))
}

// AWSKeys returns the path of a shared credentials file whose default profile is the user's.
func (i *Issuer) AWSKeys() string {
	return i.File("[default]\naws_access_key_id = " + AccessKey + "\naws_secret_access_key = " + SecretKey + "\n")
}
