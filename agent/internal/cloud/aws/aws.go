// Package aws is what the agent knows of EC2.
package aws

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/nodekiln/nodekiln/agent/internal/cloud/metadata"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/cloud/proof"
)

// Cloud is EC2. Its methods are documented on cloud.Cloud.
type Cloud struct{}

// Name is that of a NodeConfig's `cloud`.
func (Cloud) Name() api.Cloud { return api.CloudAWS }

// Recognizes knows both Nitro and Xen machines.
func (Cloud) Recognizes(dmi func(field string) string) bool {
	return dmi("sys_vendor") == "Amazon EC2" || strings.HasSuffix(dmi("product_version"), ".amazon")
}

// CNIAttachesNICs is true of AWS's own CNI.
func (Cloud) CNIAttachesNICs() bool { return true }

// hostLabel finds either form of an instance's own name, before whatever domains the VPC's DHCP options add.
var hostLabel = regexp.MustCompile(`^(ip(-[0-9]{1,3}){4}|i-[0-9a-f]+)\b`)

// Describe reads the identity document.
func (Cloud) Describe(ctx context.Context, service *metadata.Service) (journal.Instance, error) {
	s := &session{Service: service}
	document, err := getJSON[struct {
		InstanceID, InstanceType, Region, AvailabilityZone, PrivateIP string
	}](ctx, s, "/latest/dynamic/instance-identity/document")
	if err != nil {
		return journal.Instance{}, err
	} else if document.InstanceID == "" || document.Region == "" || document.AvailabilityZone == "" {
		return journal.Instance{}, errors.New("the instance's identity document is incomplete")
	}
	hostname, err := s.get(ctx, "/latest/meta-data/local-hostname", required)
	name := hostLabel.FindString(strings.ToLower(hostname))
	switch {
	case name != "":
	case document.PrivateIP != "":
		name = "ip-" + strings.ReplaceAll(document.PrivateIP, ".", "-")
	default:
		name = document.InstanceID
	}
	// EC2 keeps the private DNS name under its own domain, and the cloud's controller looks a node up by that.
	if document.Region == "us-east-1" {
		name += ".ec2.internal"
	} else {
		name += "." + document.Region + ".compute.internal"
	}
	return journal.Instance{
		Name: name, ProviderID: "aws:///" + document.AvailabilityZone + "/" + document.InstanceID,
		Region: document.Region, Zone: document.AvailabilityZone, Type: document.InstanceType,
	}, err
}

// Prove adds nothing on an instance that has no role.
func (Cloud) Prove(ctx context.Context, service *metadata.Service, instance *journal.Instance, p *proof.Proof, binding string) (err error) {
	p.AWS, err = sign(ctx, &session{Service: service}, instance.Region, binding)
	return err
}

// sign makes no call to STS. The controller does, so a node needs no route there.
func sign(ctx context.Context, s *session, region, binding string) (*proof.AWS, error) {
	const roles = "/latest/meta-data/iam/security-credentials/"
	role, err := s.get(ctx, roles, optional)
	if role == "" {
		return nil, err
	}
	keys, err := getJSON[struct{ AccessKeyID, SecretAccessKey, Token string }](ctx, s, roles+url.PathEscape(role))
	if err != nil || keys.AccessKeyID == "" {
		return nil, err // EC2 gives no keys for a role that it may not assume
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet,
		"https://"+proof.STSHost(region)+"/?Action=GetCallerIdentity&Version=2011-06-15&X-Amz-Expires=900", nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set(proof.Header, binding)
	credentials := sdk.Credentials{AccessKeyID: keys.AccessKeyID, SecretAccessKey: keys.SecretAccessKey, SessionToken: keys.Token}
	signed, _, err := v4.NewSigner().PresignHTTP(ctx, credentials, request, fetch.Sum(nil), "sts", region, s.Clock.Now())
	if err != nil {
		return nil, fmt.Errorf("signing: %w", err)
	}
	_, query, _ := strings.Cut(signed, "?")
	return &proof.AWS{Region: region, Query: query}, nil
}
