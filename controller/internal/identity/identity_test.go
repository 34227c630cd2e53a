package identity

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cloud/proof"
	"github.com/nodekiln/nodekiln/test/fakecloud"
)

// Go reads its roots and its proxy once, so all tests share these.
var (
	fakeAWS   = &fakecloud.AWS{}
	fakeAzure = &fakecloud.Azure{}
	pki       = fakecloud.NewPKI()
	proxied   atomic.Int32
)

func TestMain(m *testing.M) {
	aws, azure := httptest.NewServer(fakeAWS), httptest.NewUnstartedServer(fakeAzure)
	azure.TLS = &tls.Config{Certificates: []tls.Certificate{pki.Serving("127.0.0.1")}}
	azure.StartTLS()
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		proxied.Add(1)
		pki.ServeHTTP(w, r)
	}))
	dir, err := os.MkdirTemp("", "identity")
	defer os.RemoveAll(dir)
	root := filepath.Join(dir, "root.pem")
	err = errors.Join(err, os.WriteFile(root, []byte(pki.Root()), 0o600))
	for _, variable := range fakecloud.Environment(aws.URL, azure.URL, proxy.URL, root) {
		name, value, _ := strings.Cut(variable, "=")
		err = errors.Join(err, os.Setenv(name, value))
	}
	if err != nil {
		panic(err)
	}
	m.Run()
}

// outcome checks a proof whose cloud part fill writes.
func outcome(t *testing.T, c *Clouds, node string, members api.Members, fill func(p *proof.Proof, binding string)) string {
	t.Helper()
	r := Request{Node: node, Key: []byte("key"), Cluster: []string{"sha256:old", "sha256:ours"}, Members: members}
	p := &proof.Proof{Version: proof.Version, Cluster: []string{"sha256:ours"}}
	fill(p, p.Binding(r.Key))
	text, _ := json.Marshal(p)
	m, err := c.Check(t.Context(), string(text), r)
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return map[bool]string{true: "again: ", false: "refused: "}[refusal.Again] + refusal.Message
	} else if err != nil {
		return "waits: " + err.Error()
	}
	return "admitted: " + m.ID
}

func expect(t *testing.T, name, got, want string) {
	t.Helper()
	if verdict, cause, _ := strings.Cut(want, ": "); !strings.HasPrefix(got, verdict+": ") || !strings.Contains(got, cause) {
		t.Errorf("%s: got %q, want %q", name, got, want)
	}
}

func TestCloudJoinByAWSProof(t *testing.T) {
	const other = "444455556666"
	members := api.Members{AWS: []api.AWSMember{{Account: fakecloud.Account, Role: "Nodes"}, {Account: other, Role: "theirs"}}}
	fakeAWS.Do(func() { fakeAWS.Lag = time.Hour })
	type attempt struct {
		*fakecloud.Instance

		query  url.Values
		region string
	}
	for name, c := range map[string]struct {
		before func(*fakecloud.Instance)
		after  func(*attempt)
		want   string
	}{
		"member":             {want: "admitted: arn:aws:ec2:eu-west-1:111122223333:instance/i-0abc"},
		"of another account": {before: func(i *fakecloud.Instance) { i.Account, i.Role = other, "theirs" }, want: "admitted: " + other},
		"their role here":    {before: func(i *fakecloud.Instance) { i.Role = "theirs" }, want: "refused: no instance of a member"},
		"a person's session": {before: func(i *fakecloud.Instance) { i.ID = "alice" }, want: "refused: no instance of a member"},
		"not listed yet":     {before: func(i *fakecloud.Instance) { i.Launched = time.Now().Add(time.Hour) }, want: "waits: does not list"},
		"no name yet":        {before: func(i *fakecloud.Instance) { i.Launched = time.Now().Add(-90 * time.Minute) }, want: "waits: no private DNS name"},
		"pending":            {before: func(i *fakecloud.Instance) { i.State = "pending" }, want: "waits: still pending"},
		"stopped":            {before: func(i *fakecloud.Instance) { i.State = "stopped" }, want: "again: is stopped"},
		"keys not known":     {after: func(a *attempt) { a.query.Set("X-Amz-Security-Token", "x") }, want: "again: InvalidClientTokenId"},
		"from the future":    {after: func(a *attempt) { a.query = a.Presign(proof.Header, "", time.Now().Add(time.Hour)) }, want: "again: stale"},
		"binding not signed": {after: func(a *attempt) { a.query = a.Presign("x-k8s-aws-id", "", time.Now()) }, want: "refused: no signed GetCallerIdentity"},
		"another action":     {after: func(a *attempt) { a.query.Set("Action", "AssumeRoleWithWebIdentity") }, want: "refused: no signed"},
		"a second action":    {after: func(a *attempt) { a.query.Add("Action", "GetSessionToken") }, want: "refused: no signed"},
		"one more parameter": {after: func(a *attempt) { a.query.Add("action", "GetSessionToken") }, want: "refused: no signed"},
		"a bucket's host":    {after: func(a *attempt) { a.region = "s3-us-west-2" }, want: "refused: no signed"},
		"another host":       {after: func(a *attempt) { a.region = "eu-west-1.evil.example/" }, want: "refused: no signed"},
	} {
		i := &fakecloud.Instance{ID: "i-0abc", Account: fakecloud.Account, Role: "nodes", Zone: "eu-west-1a", State: "running", Address: "10.0.0.7"}
		if c.before != nil {
			c.before(i)
		}
		fakeAWS.Do(func() { fakeAWS.Region(i.Region()).Instances = []*fakecloud.Instance{i} })
		expect(t, name, outcome(t, &Clouds{}, i.Name(), members, func(p *proof.Proof, binding string) {
			a := &attempt{i, i.Presign(proof.Header, binding, time.Now()), i.Region()}
			if c.after != nil {
				c.after(a)
			}
			p.AWS = &proof.AWS{Region: a.region, Query: a.query.Encode()}
		}), c.want)
	}
}

func TestCloudJoinFollowsNoRedirectOfSTS(t *testing.T) {
	var calls atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		http.Redirect(w, r, "/elsewhere", http.StatusFound)
	}))
	defer server.Close()
	_, err := askSTS(t.Context(), server.URL, "eu-west-1", nil, "")
	if _, refused := errors.AsType[*Refusal](err); refused || !strings.Contains(fmt.Sprint(err), "302") || calls.Load() != 1 {
		t.Errorf("got %v after %d calls", err, calls.Load())
	}
}

const group = "/subscriptions/" + fakecloud.Subscription + "/resourceGroups/Nodes/providers/Microsoft.Compute/"

func TestCloudJoinByAzureProof(t *testing.T) {
	members := api.Members{Azure: []api.AzureMember{{Subscription: strings.ToUpper(fakecloud.Subscription), ResourceGroup: "NODES", ScaleSet: "web"}}}
	clouds, victim := &Clouds{}, &fakecloud.Machine{ID: group + "virtualMachineScaleSets/web/virtualMachines/9", VMID: "victim", ComputerName: "web-1"}
	for name, c := range map[string]struct {
		before func(*fakecloud.Machine)
		after  func(*proof.Azure)
		want   string
	}{
		"uniform set": {want: "admitted: /virtualmachinescalesets/web/virtualmachines/0"},
		"flexible set": {before: func(m *fakecloud.Machine) {
			m.ID, m.Flexible = group+"virtualMachines/web_1", group+"virtualMachineScaleSets/Web"
		}, want: "admitted: web_1"},
		"in no set":            {before: func(m *fakecloud.Machine) { m.ID = group + "virtualMachines/web" }, want: "refused: no member's scale set"},
		"another group":        {before: func(m *fakecloud.Machine) { m.ID = strings.Replace(m.ID, "Nodes", "Other", 1) }, want: "refused: no member's subscription"},
		"another subscription": {before: func(m *fakecloud.Machine) { m.ID = strings.Replace(m.ID, "0a1b", "ffff", 1) }, want: "refused: no member's subscription"},
		"a subscription that it is not in": {
			before: func(m *fakecloud.Machine) { m.ID = strings.Replace(m.ID, "0a1b", "ffff", 1) },
			after:  func(p *proof.Azure) { p.ResourceID = victim.ID }, want: "refused: no machine of its own subscription",
		},
		"another machine's id": {after: func(p *proof.Azure) { p.ResourceID = victim.ID }, want: "refused: is not that of"},
		"a path for an id":     {after: func(p *proof.Azure) { p.ResourceID += "/../9" }, want: "refused: no machine"},
		"not listed yet":       {after: func(p *proof.Azure) { p.ResourceID += "1" }, want: "waits: does not list"},
		"edited": {after: func(p *proof.Azure) {
			p.Document = []byte(strings.Replace(string(p.Document), "my-own", "victim", 1))
		}, want: "refused: damaged"},
		"signed by a website": {before: func(m *fakecloud.Machine) { m.Signer = pki.Signer("notmetadata.azure.com", fakecloud.IssuerURL) }, want: "refused: not signed by"},
		"a root of its own": {before: func(m *fakecloud.Machine) {
			m.Signer = fakecloud.NewPKI().Signer("metadata.azure.com", fakecloud.IssuerURL)
		}, want: "again: no chain"},
		"a CA that is out of reach": {before: func(m *fakecloud.Machine) { m.Signer = pki.Signer("metadata.azure.com", fakecloud.IssuerURL+"x") }, want: "waits: fetching the CA"},
	} {
		m := &fakecloud.Machine{ID: group + "virtualMachineScaleSets/web/virtualMachines/0", VMID: "my-own", ComputerName: "Web-1", Signer: pki.Signer("westeurope.metadata.azure.com", fakecloud.IssuerURL)}
		if c.before != nil {
			c.before(m)
		}
		fakeAzure.Do(func() { fakeAzure.Machines = []*fakecloud.Machine{m, victim} })
		expect(t, name, outcome(t, clouds, "web-1", members, func(p *proof.Proof, binding string) {
			if p.Azure = (&proof.Azure{ResourceID: m.ID, Document: m.Attest(proof.Nonce(binding), time.Now())}); c.after != nil {
				c.after(p.Azure)
			}
		}), c.want)
	}

	before := proxied.Load()
	victim.Signer = pki.Signer("metadata.azure.com", "http://internal.example/pkiops/certs/a.crt")
	expect(t, "a CA elsewhere", outcome(t, clouds, "web-1", members, func(p *proof.Proof, binding string) {
		p.Azure = &proof.Azure{ResourceID: victim.ID, Document: victim.Attest(proof.Nonce(binding), time.Now())}
	}), "again: no chain")
	if proxied.Load() != before {
		t.Error("the controller went where a stranger's certificate sent it")
	}
}

func TestCloudJoinTellsAMachineThatIsGoneFromAnOutage(t *testing.T) {
	vm, clouds := &fakecloud.Machine{ID: group + "virtualMachines/a", VMID: "1", ComputerName: "A", Address: "10.0.0.4"}, &Clouds{}
	fakeAzure.Do(func() { fakeAzure.Machines = []*fakecloud.Machine{vm} })
	m, err := clouds.Find(t.Context(), api.Identity{Instance: vm.ID, VMID: "1"})
	if err != nil || m.Owns(t.Context(), []string{"a"}, []netip.Addr{netip.MustParseAddr("::ffff:10.0.0.4")}) != nil {
		t.Fatalf("got %+v, %v", m, err)
	}
	for _, gone := range []api.Identity{{Instance: vm.ID, VMID: "0"}, {Instance: vm.ID + "b"}} {
		if _, err := clouds.Find(t.Context(), gone); !errors.Is(err, ErrGone) {
			t.Errorf("%v: got %v", gone, err)
		}
	}
	fakeAzure.Do(func() { fakeAzure.Allowed = []string{} })
	defer fakeAzure.Do(func() { fakeAzure.Allowed = nil })
	if _, err := clouds.Find(t.Context(), api.Identity{Instance: vm.ID + "b"}); errors.Is(err, ErrGone) || !strings.Contains(fmt.Sprint(err), "403 AuthorizationFailed") {
		t.Errorf("got %v", err)
	}
}
