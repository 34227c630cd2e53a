// Package awsapi connects to AWS, for the publisher and the controller.
package awsapi

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/smithy-go"
)

// Region matches no other service's part of a host name, such as s3-us-west-2.
var Region = regexp.MustCompile(`^[a-z]{2}(-gov)?-[a-z]+-[0-9]{1,2}$`)

// Load reads the SDK's usual environment, files and credential chain.
func Load(ctx context.Context) (aws.Config, error) {
	settings, err := config.LoadDefaultConfig(ctx, config.WithAppID("nodekiln"))
	if err != nil {
		return settings, fmt.Errorf("reading the AWS settings: %w; check them with `aws sts get-caller-identity`", err)
	}
	return settings, nil
}

// Is reports whether a service answered with one of these codes.
func Is(err error, codes ...string) bool {
	answer, ok := errors.AsType[smithy.APIError](err)
	return ok && slices.Contains(codes, answer.ErrorCode())
}
