package ami

import (
	"context"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// users maps an image's id to one thing that uses it. If any list is incomplete, it fails.
func (r region) users(ctx context.Context) (map[string]string, error) {
	users := map[string]string{}
	alive := &ec2.DescribeInstancesInput{
		Filters: filter("instance-state-name", "pending", "running", "shutting-down", "stopping", "stopped"), MaxResults: new(int32(1000)),
	}
	for pages := ec2.NewDescribeInstancesPaginator(r.ec2, alive); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, fmt.Errorf("listing instances: %w", err)
		}
		for _, reservation := range page.Reservations {
			for _, instance := range reservation.Instances {
				users[aws.ToString(instance.ImageId)] = "instance " + aws.ToString(instance.InstanceId)
			}
		}
	}
	for pages := autoscaling.NewDescribeLaunchConfigurationsPaginator(autoscaling.NewFromConfig(r.settings), nil); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, fmt.Errorf("listing launch configurations: %w", err)
		}
		for _, c := range page.LaunchConfigurations {
			users[aws.ToString(c.ImageId)] = "launch configuration " + aws.ToString(c.LaunchConfigurationName)
		}
	}
	for pages := ec2.NewDescribeLaunchTemplatesPaginator(r.ec2, nil); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, fmt.Errorf("listing launch templates: %w", err)
		}
		for _, template := range page.LaunchTemplates {
			if err := r.addTemplate(ctx, users, template, nil); err != nil {
				return nil, fmt.Errorf("reading launch template %s: %w", aws.ToString(template.LaunchTemplateName), err)
			}
		}
	}
	return users, nil
}

// addTemplate reads every version, since a group may name any. Those in resolve are read through their SSM parameter.
func (r region) addTemplate(ctx context.Context, users map[string]string, template types.LaunchTemplate, resolve []string) error {
	input := &ec2.DescribeLaunchTemplateVersionsInput{
		LaunchTemplateId: template.LaunchTemplateId, Versions: resolve, ResolveAlias: new(resolve != nil),
	}
	for pages := ec2.NewDescribeLaunchTemplateVersionsPaginator(r.ec2, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return err
		}
		for _, version := range page.LaunchTemplateVersions {
			if version.LaunchTemplateData == nil {
				continue
			}
			number, image := fmt.Sprint(aws.ToInt64(version.VersionNumber)), aws.ToString(version.LaunchTemplateData.ImageId)
			switch {
			case !strings.HasPrefix(image, "resolve:"):
				users[image] = "launch template " + aws.ToString(template.LaunchTemplateName) + ", version " + number
			case resolve != nil:
				return fmt.Errorf("EC2 does not resolve %s", image)
			default:
				if err := r.addTemplate(ctx, users, template, []string{number}); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
