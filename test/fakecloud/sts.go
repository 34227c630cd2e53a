package fakecloud

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
)

// assumedKey, followed by an account, is the key of a role there.
const assumedKey = "ASIAASSUMED"

func (c *call) assumeRole() (string, *refusal) {
	account, ok := strings.CutSuffix(strings.TrimPrefix(c.form.Get("RoleArn"), "arn:aws:iam::"), ":role/nodekiln-controller")
	if !ok {
		return "", &refusal{http.StatusForbidden, "AccessDenied", "no such role"}
	}
	return wrap("Credentials", leaves("AccessKeyId", assumedKey+account, "SecretAccessKey", SecretKey, "SessionToken", "session",
		"Expiration", time.Now().Add(time.Hour).UTC().Format(time.RFC3339))), nil
}

// signing is what a request says of its signature, by Signature Version 4.
type signing struct{ key, scope, headers, signature, date, session string }

var authorization = regexp.MustCompile(`Credential=(\w+)/(\S+), ?SignedHeaders=(\S+), ?Signature=(\w+)`)

func (c *call) signing() signing {
	header := c.request.Header
	if parts := authorization.FindStringSubmatch(header.Get("Authorization")); parts != nil {
		return signing{parts[1], parts[2], parts[3], parts[4], header.Get("X-Amz-Date"), header.Get("X-Amz-Security-Token")}
	}
	key, scope, _ := strings.Cut(c.form.Get("X-Amz-Credential"), "/")
	return signing{
		key, scope, c.form.Get("X-Amz-SignedHeaders"), c.form.Get("X-Amz-Signature"), c.form.Get("X-Amz-Date"),
		c.form.Get("X-Amz-Security-Token"),
	}
}

var errSignature = &refusal{
	http.StatusForbidden, "SignatureDoesNotMatch", "The request signature we calculated does not match the signature you provided.",
}

// signer returns the instance whose role has signed the call.
func (c *call) signer() (*Instance, *refusal) {
	s := c.signing()
	at := slices.IndexFunc(c.Instances, func(i *Instance) bool {
		id, _, _ := i.Keys()
		return i.Role != "" && id == s.key && strings.HasPrefix(s.session, i.sessionPrefix())
	})
	if at < 0 {
		return nil, &refusal{http.StatusForbidden, "InvalidClientTokenId", "The security token included in the request is invalid."}
	}
	instance := c.Instances[at]
	if end, _ := time.Parse(time.RFC3339, strings.TrimPrefix(s.session, instance.sessionPrefix())); time.Now().After(end) {
		return nil, &refusal{http.StatusForbidden, "ExpiredToken", "The security token included in the request is expired"}
	}
	if made, _ := time.Parse("20060102T150405Z", s.date); time.Since(made).Abs() > 15*time.Minute {
		return nil, &refusal{http.StatusForbidden, "SignatureDoesNotMatch", "Signature expired"}
	}
	if _, secret, _ := instance.Keys(); s.signature != c.signature(secret) {
		return nil, errSignature
	}
	return instance, nil
}

// authorize checks a call to EC2 that an instance has made. Those of an administrator pass.
func (c *call) authorize(permission string) *refusal {
	if key := c.signing().key; !strings.HasPrefix(key, "ASIA") || strings.HasPrefix(key, assumedKey) {
		return nil
	}
	instance, r := c.signer()
	if r == nil && slices.Contains(instance.Denied, permission) {
		return &refusal{http.StatusForbidden, "UnauthorizedOperation", "not authorized to perform " + permission}
	}
	return r
}

// callerIdentity checks the signature of a presigned call.
func (c *call) callerIdentity() (string, *refusal) {
	if c.request.Method != http.MethodGet {
		return leaves("Account", c.account, "Arn", "arn:aws:iam::"+c.account+":user/admin"), nil
	}
	i, r := c.signer()
	if r != nil {
		return "", r
	} else if c.request.Host != "sts."+c.name+".amazonaws.com" {
		return "", errSignature
	}
	arn, user := fmt.Sprintf("arn:aws:sts::%s:assumed-role/%s/%s", i.Account, i.Role, i.ID), "AROAFAKEROLE:"+i.ID
	if c.request.Header.Get("Accept") == "application/json" {
		fmt.Fprintf(c.w, `{"GetCallerIdentityResponse": {"GetCallerIdentityResult": {"Account": %q, "Arn": %q, "UserId": %q}}}`,
			i.Account, arn, user)
		c.isAnswered = true
	}
	return leaves("Account", i.Account, "Arn", arn, "UserId", user), nil
}

func (c *call) signature(secret string) string {
	s, query := c.signing(), url.Values{}
	if c.request.Method == http.MethodGet {
		query = maps.Clone(c.form)
		delete(query, "X-Amz-Signature")
	}
	var headers string
	for name := range strings.SplitSeq(s.headers, ";") {
		text := c.request.Header.Get(name)
		if name == "host" {
			text = c.request.Host
		}
		headers += name + ":" + text + "\n"
	}
	canonical := fmt.Sprintf("%s\n/\n%s\n%s\n%s\n%x", c.request.Method, strings.ReplaceAll(query.Encode(), "+", "%20"), headers, s.headers,
		sha256.Sum256(c.body))
	key := []byte("AWS4" + secret)
	for _, part := range append(strings.Split(s.scope, "/"),
		fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x", s.date, s.scope, sha256.Sum256([]byte(canonical)))) {
		digest := hmac.New(sha256.New, key)
		digest.Write([]byte(part))
		key = digest.Sum(nil)
	}
	return fmt.Sprintf("%x", key)
}
