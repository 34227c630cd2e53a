package aws

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/controller/internal/identity"
	"github.com/nodekiln/nodekiln/controller/internal/identity/identitytest"
	"github.com/nodekiln/nodekiln/internal/cloud/proof"
	"github.com/nodekiln/nodekiln/test/fakecloud"
)

func TestMain(m *testing.M) { identitytest.Main(m) }

func TestCloudJoinByAWSProof(t *testing.T) {
	const other = "444455556666"
	members := api.Members{AWS: []api.AWSMember{{Account: fakecloud.Account, Role: "Nodes"}, {Account: other, Role: "theirs"}}}
	identitytest.AWS.Do(func() { identitytest.AWS.Lag = time.Hour })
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

		"not listed yet": {before: func(i *fakecloud.Instance) { i.Launched = time.Now().Add(time.Hour) }, want: "waits: does not list"},

		"no name yet": {before: func(i *fakecloud.Instance) {
			i.Launched = time.Now().Add(-90 * time.Minute)
		}, want: "waits: no private DNS name"},

		"pending":        {before: func(i *fakecloud.Instance) { i.State = "pending" }, want: "waits: still pending"},
		"stopped":        {before: func(i *fakecloud.Instance) { i.State = "stopped" }, want: "again: is stopped"},
		"keys not known": {after: func(a *attempt) { a.query.Set("X-Amz-Security-Token", "x") }, want: "again: InvalidClientTokenId"},

		"from the future": {after: func(a *attempt) {
			a.query = a.Presign(proof.Header, "", time.Now().Add(time.Hour))
		}, want: "again: stale"},

		"binding not signed": {after: func(a *attempt) {
			a.query = a.Presign("x-k8s-aws-id", "", time.Now())
		}, want: "refused: no signed GetCallerIdentity"},

		"another action":     {after: func(a *attempt) { a.query.Set("Action", "AssumeRoleWithWebIdentity") }, want: "refused: no signed"},
		"a second action":    {after: func(a *attempt) { a.query.Add("Action", "GetSessionToken") }, want: "refused: no signed"},
		"one more parameter": {after: func(a *attempt) { a.query.Add("action", "GetSessionToken") }, want: "refused: no signed"},
		"a bucket's host":    {after: func(a *attempt) { a.region = "s3-us-west-2" }, want: "refused: no signed"},
		"another host":       {after: func(a *attempt) { a.region = "eu-west-1.evil.example/" }, want: "refused: no signed"},
	} {
		i := &fakecloud.Instance{
			ID: "i-0abc", Account: fakecloud.Account, Role: "nodes", Zone: "eu-west-1a", State: "running", Address: "10.0.0.7",
		}
		if c.before != nil {
			c.before(i)
		}
		identitytest.AWS.Do(func() { identitytest.AWS.Region(i.Region()).Instances = []*fakecloud.Instance{i} })
		identitytest.Expect(t, name,
			identitytest.Outcome(t, identity.Clouds{&Cloud{}}, i.Name(), members, func(p *proof.Proof, binding string) {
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
	if _, refused := errors.AsType[*identity.Refusal](err); refused || !strings.Contains(fmt.Sprint(err), "302") || calls.Load() != 1 {
		t.Errorf("got %v after %d calls", err, calls.Load())
	}
}

func TestOnlyATerminatedInstanceIsGone(t *testing.T) {
	i := &fakecloud.Instance{ID: "i-0abc", Account: fakecloud.Account, Role: "nodes", Zone: "eu-west-2a", Address: "10.0.0.7"}
	id := api.Identity{Instance: "arn:aws:ec2:eu-west-2:" + fakecloud.Account + ":instance/i-0abc"}
	for state, want := range map[string]error{"running": nil, "stopped": nil, "terminated": identity.ErrGone} {
		identitytest.AWS.Do(func() { i.State, identitytest.AWS.Region(i.Region()).Instances = state, []*fakecloud.Instance{i} })
		m, err := identity.Clouds{&Cloud{}}.Find(t.Context(), id)
		if !errors.Is(err, want) ||
			err == nil && m.Owns(t.Context(), []string{i.Name()}, []netip.Addr{netip.MustParseAddr(i.Address)}) != nil {
			t.Errorf("%s: got %+v, %v", state, m, err)
		}
	}
}

func TestAGroupIsTakenFromEC2(t *testing.T) {
	for name, c := range map[string]struct{ role, group, want string }{
		"in the group":   {"nodes", "web-a", "admitted: i-0abc"},
		"in another":     {"nodes", "batch", "refused: in the group batch"},
		"in none so far": {"nodes", "", "again: in no Auto Scaling group"},
		// Whoever has any role of the account could name its session after the instance.
		"with no role named, for a certificate": {"", "web-a", "refused: members"},
	} {
		i := &fakecloud.Instance{
			ID: "i-0abc", Account: fakecloud.Account, Role: "nodes", Zone: "eu-west-1a", State: "running", Address: "10.0.0.7",
			Group: c.group,
		}
		identitytest.AWS.Do(func() { identitytest.AWS.Region(i.Region()).Instances = []*fakecloud.Instance{i} })
		members := api.Members{AWS: []api.AWSMember{{Account: fakecloud.Account, Role: c.role, Group: "web-a"}}}
		got := identitytest.Outcome(t, identity.Clouds{&Cloud{}}, i.Name(), members, func(p *proof.Proof, binding string) {
			p.AWS = &proof.AWS{Region: i.Region(), Query: i.Presign(proof.Header, binding, time.Now()).Encode()}
		})
		identitytest.Expect(t, name, got, c.want)
	}
}
