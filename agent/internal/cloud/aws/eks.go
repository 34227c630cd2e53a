package aws

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/cloud/metadata"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/api"
)

// Token lets the instance's role into one cluster of EKS.
type Token struct {
	Text, Role string
	// Renew is when to ask for the next.
	Renew time.Time
}

const (
	// tokenLasts is a minute less than EKS takes a token for.
	tokenLasts = 14 * time.Minute
	// In an outage, EC2 goes on giving keys whose time has passed, and AWS goes on taking them.
	tokenLastsAtLeast = 30 * time.Second
)

var errNoRole = errors.New("the instance has no IAM role, by which EKS would know it; attach an instance profile")

func readCaller(ctx context.Context, s *session) (identity, *role, error) {
	document, err := readIdentity(ctx, s)
	if err != nil {
		return document, nil, err
	}
	r, err := readRole(ctx, s)
	if err == nil && r == nil {
		err = errNoRole
	}
	return document, r, err
}

// SignForEKS asks only the metadata service. The cluster calls STS.
func SignForEKS(ctx context.Context, service *metadata.Service, cluster string) (Token, error) {
	document, r, err := readCaller(ctx, &session{Service: service})
	if err != nil {
		return Token{}, err
	}
	now := service.Clock.Now()
	signed, err := r.presign(ctx, document.Region, "x-k8s-aws-id", cluster, now)
	// A token ends with the keys that signed it.
	lasts := max(min(tokenLasts, r.keys.Expires.Sub(now)-time.Minute), tokenLastsAtLeast)
	return Token{Text: "k8s-aws-v1." + base64.RawURLEncoding.EncodeToString([]byte(signed)), Role: r.name, Renew: now.Add(lasts)}, err
}

// DescribeForEKS asks where nodeadm asks. The private DNS name comes from EC2, since EKS goes by that and not by the host's.
func DescribeForEKS(ctx context.Context, service *metadata.Service, client *http.Client, eks api.EKS) (journal.EKSInstance, error) {
	s := &session{Service: service}
	document, r, err := readCaller(ctx, s)
	if err != nil {
		return journal.EKSInstance{}, err
	}
	found := journal.EKSInstance{Name: document.InstanceID, Type: document.InstanceType}
	if found.Address, err = readAddress(ctx, s, netip.MustParsePrefix(eks.ServiceCIDR).Addr().Is6()); err != nil {
		return found, err
	}
	ec2 := newEC2(client, eks.EC2URL, document.Region, r, service.Clock)
	if !eks.InstanceIDNodeName {
		if found.Name, err = ec2.privateDNSName(ctx, document.InstanceID); err != nil {
			return found, err
		}
	}
	found.MaxPods, err = ec2.maxPods(ctx, document.InstanceType)
	return found, err
}

func readAddress(ctx context.Context, s *session, isIPv6 bool) (string, error) {
	path := "/latest/meta-data/local-ipv4"
	if isIPv6 {
		mac, err := s.get(ctx, "/latest/meta-data/mac", required)
		if err != nil {
			return "", err
		}
		path = "/latest/meta-data/network/interfaces/macs/" + url.PathEscape(mac) + "/ipv6s"
	}
	list, err := s.get(ctx, path, optional)
	if err != nil {
		return "", err
	}
	first, _, _ := strings.Cut(list, "\n")
	address, err := netip.ParseAddr(first)
	if err != nil {
		return "", fmt.Errorf("%s holds no address; give the instance one in the family of the cluster's Services", path)
	}
	return address.String(), nil
}
