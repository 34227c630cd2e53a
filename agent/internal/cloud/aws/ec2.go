package aws

import (
	"cmp"
	"context"
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/cloud/proof"
	"github.com/nodekiln/nodekiln/internal/retry"
)

const maxReply = 1 << 20

// ec2 makes two calls of that API. The SDK's own client is larger than the rest of the agent.
type ec2 struct {
	client           *http.Client
	endpoint, region string
	role             *role
	clock            retry.Clock
}

func newEC2(client *http.Client, endpoint, region string, r *role, clock retry.Clock) ec2 {
	regional := "https://ec2" + strings.TrimPrefix(proof.STSHost(region), "sts")
	return ec2{client: client, endpoint: cmp.Or(strings.TrimRight(endpoint, "/"), regional), region: region, role: r, clock: clock}
}

// reply holds what the agent reads of either answer, or of an error.
type reply struct {
	Code string `xml:"Errors>Error>Code"`

	PrivateDNSName string `xml:"reservationSet>item>instancesSet>item>privateDnsName"`

	Network struct {
		DefaultCard     int32 `xml:"defaultNetworkCardIndex"`
		AddressesPerNIC int32 `xml:"ipv4AddressesPerInterface"`
		Cards           []struct {
			Index int32 `xml:"networkCardIndex"`
			NICs  int32 `xml:"maximumNetworkInterfaces"`
		} `xml:"networkCards>item"`
	} `xml:"instanceTypeSet>item>networkInfo"`
}

func (e ec2) call(ctx context.Context, action, key, value string) (answer reply, err error) {
	body := url.Values{"Action": {action}, "Version": {"2016-11-15"}, key: {value}}.Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.endpoint+"/", strings.NewReader(body))
	if err != nil {
		return answer, err
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	if err := v4.NewSigner().SignHTTP(ctx, e.role.keys, request, fetch.Sum([]byte(body)), "ec2", e.region, e.clock.Now()); err != nil {
		return answer, fmt.Errorf("signing: %w", err)
	}
	response, err := e.client.Do(request)
	if err != nil {
		return answer, fmt.Errorf("calling ec2:%s: %w; give the subnet a route or a VPC endpoint to EC2", action, err)
	}
	defer response.Body.Close()
	err = xml.NewDecoder(io.LimitReader(response.Body, maxReply)).Decode(&answer)
	switch {
	case answer.Code == "UnauthorizedOperation":
		return answer, fmt.Errorf("the role %s may not call ec2:%s; attach AmazonEKSWorkerNodePolicy to it", e.role.name, action)
	case response.StatusCode != http.StatusOK:
		return answer, fmt.Errorf("ec2:%s for %s answers %s", action, value, cmp.Or(answer.Code, response.Status))
	case err != nil:
		return answer, fmt.Errorf("reading the answer to ec2:%s: %w", action, err)
	}
	return answer, nil
}

func (e ec2) privateDNSName(ctx context.Context, instance string) (string, error) {
	answer, err := e.call(ctx, "DescribeInstances", "InstanceId.1", instance)
	if err == nil && answer.PrivateDNSName == "" {
		err = fmt.Errorf("EC2 lists no private DNS name for %s yet", instance)
	}
	return answer.PrivateDNSName, err
}

// maxPods counts as AWS's CNI hands out addresses: each NIC of the default card keeps one, and two pods use the host's network.
func (e ec2) maxPods(ctx context.Context, instanceType string) (int32, error) {
	answer, err := e.call(ctx, "DescribeInstanceTypes", "InstanceType.1", instanceType)
	if err != nil {
		return 0, err
	}
	for _, card := range answer.Network.Cards {
		if card.Index == answer.Network.DefaultCard && card.NICs > 0 && answer.Network.AddressesPerNIC > 0 {
			return card.NICs*(answer.Network.AddressesPerNIC-1) + 2, nil
		}
	}
	return 0, fmt.Errorf("EC2 does not say how many addresses a %s has; choose another type", instanceType)
}
