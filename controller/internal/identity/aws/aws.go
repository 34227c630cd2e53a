// Package aws checks the proofs of EC2 instances.
package aws

import (
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/controller/internal/identity"
	"github.com/nodekiln/nodekiln/internal/cloud/awsapi"
	"github.com/nodekiln/nodekiln/internal/cloud/proof"
)

// foreignRole is what the controller assumes in any account but its own.
const foreignRole = "nodekiln-controller"

// EC2 names the session of an instance's role after the instance.
var instanceSession = regexp.MustCompile(`^arn:([a-z-]+):sts::([0-9]{12}):assumed-role/([^/]+)/(i-[0-9a-f]+)$`)

// Cloud is an identity.Cloud. Its zero value is ready.
type Cloud struct {
	mutex    sync.Mutex
	settings *sdk.Config
	// accounts holds credentials for each, by its number.
	accounts sync.Map
}

// Made looks for a signed call to STS.
func (*Cloud) Made(p proof.Proof) bool { return p.AWS != nil }

// IsListed looks at spec.members.aws.
func (*Cloud) IsListed(members api.Members) bool { return len(members.AWS) > 0 }

// Has knows an ARN.
func (*Cloud) Has(instance string) bool { return strings.HasPrefix(instance, "arn:") }

func (c *Cloud) connect(ctx context.Context, region string) (sdk.Config, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.settings == nil {
		settings, err := awsapi.Load(ctx)
		if err != nil {
			return settings, err
		}
		c.settings = &settings
	}
	settings := c.settings.Copy()
	settings.Region = region
	return settings, nil
}

// Check makes the signed call, and looks up the instance that it names.
func (c *Cloud) Check(ctx context.Context, whole proof.Proof, binding string, all api.Members) (identity.Machine, error) {
	p, members := *whole.AWS, all.AWS
	query, err := readQuery(p)
	if err != nil {
		return identity.Machine{}, err
	}
	settings, err := c.connect(ctx, p.Region)
	if err != nil {
		return identity.Machine{}, err
	}
	endpoint := "https://" + proof.STSHost(p.Region)
	if configured := sts.NewFromConfig(settings).Options().BaseEndpoint; configured != nil {
		endpoint = *configured
	}
	caller, err := askSTS(ctx, endpoint, p.Region, query, binding)
	if err != nil {
		return identity.Machine{}, err
	}
	parts := instanceSession.FindStringSubmatch(caller)
	hasRole := func(m api.AWSMember) bool {
		return m.Account == parts[2] && (m.Role == "" || strings.EqualFold(m.Role, parts[3]))
	}
	if parts == nil || !slices.ContainsFunc(members, hasRole) {
		return identity.Machine{},
			identity.Refuse("%s is no instance of a member's account and role; add those to spec.members.aws", caller)
	}
	id := arn.ARN{Partition: parts[1], Service: "ec2", Region: p.Region, AccountID: parts[2], Resource: "instance/" + parts[4]}
	instance, err := c.describe(ctx, id)
	switch {
	case err != nil:
		return identity.Machine{}, err
	case instance.State.Name == types.InstanceStateNamePending:
		return identity.Machine{}, fmt.Errorf("%s is still pending", id)
	case instance.State.Name != types.InstanceStateNameRunning:
		return identity.Machine{}, identity.AskAgain("%s is %s; only a running instance may join", id, instance.State.Name)
	case instance.IamInstanceProfile == nil:
		return identity.Machine{}, identity.AskAgain("%s has no instance profile; attach that of the member's role", id)
	}
	machine, group := describeMachine(id, instance), groupOf(instance)
	machine.FitIn = func(members api.Members) (fit identity.Fit) {
		for _, m := range members.AWS {
			if hasRole(m) && m.Group == "" {
				fit = identity.BroadFit
			} else if hasRole(m) && m.Group == group {
				return identity.NarrowFit
			}
		}
		return fit
	}
	switch {
	case machine.FitIn(all) != identity.NoFit:
		return machine, nil
	case group == "":
		return identity.Machine{}, identity.AskAgain("EC2 lists %s in no Auto Scaling group; start it through a member's", id)
	}
	return identity.Machine{}, identity.Refuse("%s is in the group %s, which is no member's; add that to spec.members.aws", id, group)
}

// groupOf reads a tag that only AWS itself can set.
func groupOf(instance types.Instance) string {
	for _, tag := range instance.Tags {
		if sdk.ToString(tag.Key) == "aws:autoscaling:groupName" {
			return sdk.ToString(tag.Value)
		}
	}
	return ""
}

// Find asks EC2.
func (c *Cloud) Find(ctx context.Context, known api.Identity) (identity.Machine, error) {
	id, err := arn.Parse(known.Instance)
	if err != nil {
		return identity.Machine{}, fmt.Errorf("reading the instance's ARN: %w", err)
	}
	instance, err := c.describe(ctx, id)
	if err != nil {
		return identity.Machine{}, err
	} else if instance.State.Name == types.InstanceStateNameTerminated {
		return identity.Machine{}, identity.ErrGone
	}
	return describeMachine(id, instance), nil
}

func (c *Cloud) describe(ctx context.Context, id arn.ARN) (types.Instance, error) {
	settings, err := c.connect(ctx, id.Region)
	if err == nil {
		settings.Credentials, err = c.accountCredentials(ctx, settings, id)
	}
	if err != nil {
		return types.Instance{}, err
	}
	name := strings.TrimPrefix(id.Resource, "instance/")
	found, err := ec2.NewFromConfig(settings).DescribeInstances(ctx, &ec2.DescribeInstancesInput{InstanceIds: []string{name}})
	if err == nil {
		for _, reservation := range found.Reservations {
			for _, instance := range reservation.Instances {
				if sdk.ToString(instance.InstanceId) == name && instance.State != nil {
					return instance, nil
				}
			}
		}
	} else if !awsapi.Is(err, "InvalidInstanceID.NotFound") {
		return types.Instance{}, fmt.Errorf("looking up %s: %w", id, err)
	}
	return types.Instance{}, fmt.Errorf("EC2 %w %s", identity.ErrUnlisted, id)
}

// accountCredentials returns credentials for the instance's own account. To any other, every instance looks gone.
func (c *Cloud) accountCredentials(ctx context.Context, settings sdk.Config, id arn.ARN) (sdk.CredentialsProvider, error) {
	if known, _ := c.accounts.Load(id.AccountID); known != nil {
		return known.(sdk.CredentialsProvider), nil
	}
	client, credentials := sts.NewFromConfig(settings), settings.Credentials
	self, err := client.GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
	if err != nil {
		return nil, fmt.Errorf("using the controller's own AWS credentials: %w", err)
	}
	if sdk.ToString(self.Account) != id.AccountID {
		role := arn.ARN{Partition: id.Partition, Service: "iam", AccountID: id.AccountID, Resource: "role/" + foreignRole}
		credentials = sdk.NewCredentialsCache(stscreds.NewAssumeRoleProvider(client, role.String()))
	}
	c.accounts.Store(id.AccountID, credentials)
	return credentials, nil
}

func describeMachine(id arn.ARN, instance types.Instance) identity.Machine {
	dnsName := sdk.ToString(instance.PrivateDnsName)
	names := slices.DeleteFunc([]string{dnsName, sdk.ToString(instance.InstanceId)}, func(name string) bool { return name == "" })
	addresses := []*string{instance.PrivateIpAddress, instance.PublicIpAddress}
	for _, nic := range instance.NetworkInterfaces {
		for _, address := range nic.PrivateIpAddresses {
			addresses = append(addresses, address.PrivateIpAddress)
			if address.Association != nil {
				addresses = append(addresses, address.Association.PublicIp)
			}
		}
		for _, address := range nic.Ipv6Addresses {
			addresses = append(addresses, address.Ipv6Address)
		}
	}
	m := identity.Machine{ID: id.String(), Names: names}
	m.ServesAs = func(context.Context) ([]string, []netip.Addr, error) {
		return append(slices.Clone(names), sdk.ToString(instance.PublicDnsName)), identity.ParseAddresses(sdk.ToStringSlice(addresses)), nil
	}
	if dnsName == "" {
		m.NameAwaited = fmt.Errorf("EC2 lists no private DNS name for %s yet", id)
	}
	return m
}
