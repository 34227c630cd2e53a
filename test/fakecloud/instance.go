package fakecloud

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Instance is an EC2 instance. As a Handler it is its metadata service, which takes IMDSv2 alone.
type Instance struct {
	ID, Account, Zone, Type, Image, State, Address string
	// Role is empty if it has no instance profile.
	Role string
	// Hostname is what the VPC's DHCP options make of its name.
	Hostname string
	Launched time.Time

	sessions sync.Map
}

// Region is that of its zone.
func (i *Instance) Region() string { return i.Zone[:len(i.Zone)-1] }

// Name is its private DNS name.
func (i *Instance) Name() string {
	return "ip-" + strings.ReplaceAll(i.Address, ".", "-") + "." + i.Region() + ".compute.internal"
}

// Keys returns those of its role.
func (i *Instance) Keys() (id, secret, session string) {
	return "ASIA" + strings.TrimPrefix(i.ID, "i-"), "secret-of-" + i.ID, "session/of+" + i.ID + "=="
}

// ExpireSessions ends every token of its metadata service.
func (i *Instance) ExpireSessions() { i.sessions.Clear() }

func (i *Instance) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	const roles = "/latest/meta-data/iam/security-credentials/"
	_, hasSession := i.sessions.Load(r.Header.Get("X-Aws-Ec2-Metadata-Token"))
	seconds, _ := strconv.Atoi(r.Header.Get("X-Aws-Ec2-Metadata-Token-Ttl-Seconds")) // it is checked below
	id, secret, session := i.Keys()
	switch path := r.URL.Path; {
	case r.Header.Get("X-Forwarded-For") != "":
		w.WriteHeader(http.StatusForbidden)
	case path == "/latest/api/token" && (r.Method != http.MethodPut || seconds < 1 || seconds > 21600):
		w.WriteHeader(http.StatusBadRequest)
	case path == "/latest/api/token":
		token := checksum(fmt.Append(nil, time.Now()))
		i.sessions.Store(token, true)
		w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", fmt.Sprint(seconds))
		fmt.Fprint(w, token)
	case !hasSession:
		w.WriteHeader(http.StatusUnauthorized)
	case path == "/latest/dynamic/instance-identity/document":
		fmt.Fprintf(w, `{"accountId": %q, "instanceId": %q, "instanceType": %q, "region": %q, "availabilityZone": %q, "privateIp": %q}`,
			i.Account, i.ID, i.Type, i.Region(), i.Zone, i.Address)
	case path == "/latest/meta-data/local-hostname":
		fmt.Fprint(w, i.Hostname)
	case path == roles && i.Role != "":
		fmt.Fprint(w, i.Role)
	case path == roles+i.Role && i.Role != "":
		fmt.Fprintf(w, `{"Code": "Success", "AccessKeyId": %q, "SecretAccessKey": %q, "Token": %q, "Expiration": %q}`,
			id, secret, session, time.Now().Add(6*time.Hour).UTC().Format(time.RFC3339))
	default:
		w.WriteHeader(http.StatusNotFound)
	}
}

func (c *call) describeInstances() (string, *refusal) {
	var items []string
	ids := c.list("InstanceId", "")
	for _, i := range c.Instances {
		ok, r := c.matches(map[string]string{"instance-state-name": i.State}, nil)
		if r != nil {
			return "", r
		} else if !ok || cmp.Or(i.Account, Account) != c.account || !c.cloud.listed(i.Launched) ||
			ids != nil && !slices.Contains(ids, i.ID) {
			continue
		}
		item := leaves("instanceId", i.ID, "imageId", i.Image, "privateIpAddress", i.Address) +
			wrap("instanceState", leaves("name", i.State))
		// EC2 lists a new instance before it has given it a name.
		if time.Since(i.Launched) < 2*c.cloud.Lag {
			item += leaves("privateDnsName", "")
		} else if i.Zone != "" {
			item += leaves("privateDnsName", i.Name())
		}
		if i.Role != "" {
			item += wrap("iamInstanceProfile", leaves("arn", "arn:aws:iam::"+i.Account+":instance-profile/"+i.Role))
		}
		items = append(items, wrap("instancesSet", wrap("item", item)))
	}
	if len(items) < len(ids) {
		return "", bad("InvalidInstanceID.NotFound", "no instance %s", ids)
	}
	return c.set("reservationSet", items), nil
}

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

// callerIdentity checks the signature of a presigned call, as Signature Version 4 describes it.
func (c *call) callerIdentity() (string, *refusal) {
	if c.request.Method != http.MethodGet {
		return leaves("Account", c.account, "Arn", "arn:aws:iam::"+c.account+":user/admin"), nil
	}
	key, scope, _ := strings.Cut(c.form.Get("X-Amz-Credential"), "/")
	at := slices.IndexFunc(c.Instances, func(i *Instance) bool {
		id, _, session := i.Keys()
		return i.Role != "" && id == key && session == c.form.Get("X-Amz-Security-Token")
	})
	if at < 0 {
		return "", &refusal{http.StatusForbidden, "InvalidClientTokenId", "The security token included in the request is invalid."}
	}
	instance := c.Instances[at]
	if made, _ := time.Parse("20060102T150405Z", c.form.Get("X-Amz-Date")); time.Since(made).Abs() > 15*time.Minute {
		return "", &refusal{http.StatusForbidden, "SignatureDoesNotMatch", "Signature expired"}
	}
	if _, secret, _ := instance.Keys(); c.request.Host != "sts."+c.name+".amazonaws.com" ||
		c.form.Get("X-Amz-Signature") != c.signature(secret, scope) {
		return "", &refusal{
			http.StatusForbidden, "SignatureDoesNotMatch", "The request signature we calculated does not match the signature you provided.",
		}
	}
	return leaves("Account", instance.Account, "Arn",
		fmt.Sprintf("arn:aws:sts::%s:assumed-role/%s/%s", instance.Account, instance.Role, instance.ID)), nil
}

func (c *call) signature(secret, scope string) string {
	query, signed := maps.Clone(c.form), c.form.Get("X-Amz-SignedHeaders")
	delete(query, "X-Amz-Signature")
	var headers string
	for name := range strings.SplitSeq(signed, ";") {
		text := c.request.Header.Get(name)
		if name == "host" {
			text = c.request.Host
		}
		headers += name + ":" + text + "\n"
	}
	canonical := fmt.Sprintf("GET\n/\n%s\n%s\n%s\n%x", strings.ReplaceAll(query.Encode(), "+", "%20"), headers, signed, sha256.Sum256(nil))
	key := []byte("AWS4" + secret)
	for _, part := range append(strings.Split(scope, "/"),
		fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x", c.form.Get("X-Amz-Date"), scope, sha256.Sum256([]byte(canonical)))) {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(part))
		key = mac.Sum(nil)
	}
	return fmt.Sprintf("%x", key)
}
