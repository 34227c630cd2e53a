package identity

import (
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cloud/awsapi"
	"github.com/nodekiln/nodekiln/internal/cloud/proof"
)

// foreignRole is what the controller assumes in any account but its own.
const foreignRole = "nodekiln-controller"

// EC2 names the session of an instance's role after the instance.
var instanceSession = regexp.MustCompile(`^arn:([a-z-]+):sts::([0-9]{12}):assumed-role/([^/]+)/(i-[0-9a-f]+)$`)

type awsCloud struct {
	mutex    sync.Mutex
	settings *aws.Config
	// accounts holds credentials for each, by its number.
	accounts sync.Map
}

func (c *awsCloud) connect(ctx context.Context, region string) (aws.Config, error) {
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

func (c *awsCloud) check(ctx context.Context, p proof.AWS, binding string, members []api.AWSMember) (Machine, error) {
	query, err := readQuery(p)
	if err != nil {
		return Machine{}, err
	}
	settings, err := c.connect(ctx, p.Region)
	if err != nil {
		return Machine{}, err
	}
	endpoint := "https://" + proof.STSHost(p.Region)
	if configured := sts.NewFromConfig(settings).Options().BaseEndpoint; configured != nil {
		endpoint = *configured
	}
	caller, err := askSTS(ctx, endpoint, p.Region, query, binding)
	if err != nil {
		return Machine{}, err
	}
	parts := instanceSession.FindStringSubmatch(caller)
	if parts == nil || !slices.ContainsFunc(members, func(m api.AWSMember) bool { return m.Account == parts[2] && strings.EqualFold(m.Role, parts[3]) }) {
		return Machine{}, refuse("%s is no instance of a member's account and role; add those to spec.members.aws", caller)
	}
	id := arn.ARN{Partition: parts[1], Service: "ec2", Region: p.Region, AccountID: parts[2], Resource: "instance/" + parts[4]}
	instance, err := c.describe(ctx, id)
	switch {
	case err != nil:
		return Machine{}, err
	case instance.State.Name == types.InstanceStateNamePending:
		return Machine{}, fmt.Errorf("%s is still pending", id)
	case instance.State.Name != types.InstanceStateNameRunning:
		return Machine{}, askAgain("%s is %s; only a running instance may join", id, instance.State.Name)
	case instance.IamInstanceProfile == nil:
		return Machine{}, askAgain("%s has no instance profile; attach that of the member's role", id)
	}
	return awsMachine(id, instance), nil
}

func (c *awsCloud) find(ctx context.Context, name string) (Machine, error) {
	id, err := arn.Parse(name)
	if err != nil {
		return Machine{}, fmt.Errorf("reading the instance's ARN: %w", err)
	}
	instance, err := c.describe(ctx, id)
	if err != nil {
		return Machine{}, err
	} else if instance.State.Name == types.InstanceStateNameTerminated {
		return Machine{}, ErrGone
	}
	return awsMachine(id, instance), nil
}

func (c *awsCloud) describe(ctx context.Context, id arn.ARN) (types.Instance, error) {
	settings, err := c.connect(ctx, id.Region)
	if err == nil {
		settings.Credentials, err = c.enter(ctx, settings, id)
	}
	if err != nil {
		return types.Instance{}, err
	}
	name := strings.TrimPrefix(id.Resource, "instance/")
	found, err := ec2.NewFromConfig(settings).DescribeInstances(ctx, &ec2.DescribeInstancesInput{InstanceIds: []string{name}})
	if err == nil {
		for _, reservation := range found.Reservations {
			for _, instance := range reservation.Instances {
				if aws.ToString(instance.InstanceId) == name && instance.State != nil {
					return instance, nil
				}
			}
		}
	} else if !awsapi.Is(err, "InvalidInstanceID.NotFound") {
		return types.Instance{}, fmt.Errorf("looking up %s: %w", id, err)
	}
	return types.Instance{}, fmt.Errorf("%w %s", ErrUnlisted, id)
}

// enter returns credentials for the instance's own account. To any other, every instance looks gone.
func (c *awsCloud) enter(ctx context.Context, settings aws.Config, id arn.ARN) (aws.CredentialsProvider, error) {
	if known, _ := c.accounts.Load(id.AccountID); known != nil {
		return known.(aws.CredentialsProvider), nil
	}
	client, credentials := sts.NewFromConfig(settings), settings.Credentials
	self, err := client.GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
	if err != nil {
		return nil, fmt.Errorf("using the controller's own AWS credentials: %w", err)
	}
	if aws.ToString(self.Account) != id.AccountID {
		role := arn.ARN{Partition: id.Partition, Service: "iam", AccountID: id.AccountID, Resource: "role/" + foreignRole}
		credentials = aws.NewCredentialsCache(stscreds.NewAssumeRoleProvider(client, role.String()))
	}
	c.accounts.Store(id.AccountID, credentials)
	return credentials, nil
}

func awsMachine(id arn.ARN, instance types.Instance) Machine {
	dnsName := aws.ToString(instance.PrivateDnsName)
	names := slices.DeleteFunc([]string{dnsName, aws.ToString(instance.InstanceId)}, func(name string) bool { return name == "" })
	addresses := []*string{instance.PrivateIpAddress, instance.PublicIpAddress}
	for _, nic := range instance.NetworkInterfaces {
		for _, address := range nic.PrivateIpAddresses {
			if addresses = append(addresses, address.PrivateIpAddress); address.Association != nil {
				addresses = append(addresses, address.Association.PublicIp)
			}
		}
		for _, address := range nic.Ipv6Addresses {
			addresses = append(addresses, address.Ipv6Address)
		}
	}
	return Machine{ID: id.String(), Names: names, unnamed: dnsName == "", own: func(context.Context) ([]string, []netip.Addr, error) {
		return append(slices.Clone(names), aws.ToString(instance.PublicDnsName)), parseAddresses(aws.ToStringSlice(addresses)), nil
	}}
}
