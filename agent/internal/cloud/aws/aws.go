// Package aws is what the agent knows of EC2.
package aws

import (
	"context"
	"errors"
	"regexp"
	"strings"

	"github.com/nodekiln/nodekiln/agent/internal/cloud/metadata"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/api"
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

type identity struct{ InstanceID, InstanceType, Region, AvailabilityZone, PrivateIP string }

func readIdentity(ctx context.Context, s *session) (identity, error) {
	document, err := getJSON[identity](ctx, s, "/latest/dynamic/instance-identity/document")
	if err == nil && (document.InstanceID == "" || document.Region == "" || document.AvailabilityZone == "") {
		err = errors.New("the instance's identity document is incomplete")
	}
	return document, err
}

// Describe reads the identity document.
func (Cloud) Describe(ctx context.Context, service *metadata.Service) (journal.Instance, error) {
	s := &session{Service: service}
	document, err := readIdentity(ctx, s)
	if err != nil {
		return journal.Instance{}, err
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

// Prove adds nothing on an instance that has no role. It makes no call to STS: the controller does, so a node needs no route there.
func (Cloud) Prove(ctx context.Context, service *metadata.Service, instance *journal.Instance, p *proof.Proof, binding string) error {
	r, err := readRole(ctx, &session{Service: service})
	if err != nil || r == nil {
		return err
	}
	signed, err := r.presign(ctx, instance.Region, proof.Header, binding, service.Clock.Now())
	_, query, _ := strings.Cut(signed, "?")
	p.AWS = &proof.AWS{Region: instance.Region, Query: query}
	return err
}

// UserData returns the instance's, as it was given. It is empty if there is none.
func UserData(ctx context.Context, service *metadata.Service) ([]byte, error) {
	text, err := (&session{Service: service}).get(ctx, "/latest/user-data", optional)
	return []byte(text), err
}
