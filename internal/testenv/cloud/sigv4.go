package cloud

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
)

// AWSRegion is the region for which a request must be signed.
const AWSRegion = "eu-west-1"

var signed = regexp.MustCompile(`^AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)$`)

// signedFor works a Signature Version 4 out from the request as it arrived.
func (i *Issuer) signedFor(r *http.Request, body []byte, service string) error {
	parts := signed.FindStringSubmatch(r.Header.Get("Authorization"))
	date := r.Header.Get("X-Amz-Date")
	at, err := time.Parse("20060102T150405Z", date)
	if parts == nil || err != nil || time.Since(at).Abs() > 5*time.Minute {
		return errors.New("the request has no current signature")
	}
	key, names, signature := parts[1], strings.Split(parts[3], ";"), parts[4]
	secret := SecretKey
	switch {
	case key == sessionKey && i.honours(r.Header.Get("X-Amz-Security-Token"), awsScope):
		secret = sessionSecret
	case key != AccessKey:
		return fmt.Errorf("the security token %s is invalid", r.Header.Get("X-Amz-Security-Token"))
	}
	scope := []string{date[:8], AWSRegion, service, "aws4_request"}
	mac := []byte("AWS4" + secret)
	for _, part := range append(scope, strings.Join([]string{"AWS4-HMAC-SHA256", date, strings.Join(scope, "/"), digest([]byte(canonical(r, names, body)))}, "\n")) {
		hash := hmac.New(sha256.New, mac)
		hash.Write([]byte(part))
		mac = hash.Sum(nil)
	}
	if hex.EncodeToString(mac) != signature || parts[2] != strings.Join(scope, "/") || !slices.Contains(names, "host") {
		return errors.New("the signature does not match")
	}
	return nil
}

func canonical(r *http.Request, names []string, body []byte) string {
	// The path is escaped once more than it was sent.
	path, _, _ := strings.Cut(r.RequestURI, "?")
	segments := strings.Split(path, "/")
	for i, segment := range segments {
		segments[i] = url.QueryEscape(segment)
	}
	lines := []string{r.Method, strings.Join(segments, "/"), strings.ReplaceAll(r.URL.Query().Encode(), "+", "%20")}
	for _, name := range names {
		value := strings.Join(strings.Fields(strings.Join(r.Header.Values(name), ",")), " ")
		if name == "host" {
			value = r.Host
		}
		lines = append(lines, name+":"+value)
	}
	return strings.Join(append(lines, "", strings.Join(names, ";"), digest(body)), "\n")
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}
