#!/bin/sh
# definition.pkr.hcl sets the variables.
set -eu

set -- --resource-group "$GROUP" --gallery-name "$GALLERY" --gallery-image-definition "$DEFINITION" --location "$LOCATION" \
	--publisher nodekiln --offer packer --sku "$DEFINITION" \
	--os-type Linux --os-state Generalized --hyper-v-generation V2 --architecture "$ARCHITECTURE"
if [ -n "$SUBSCRIPTION" ]; then
	set -- "$@" --subscription "$SUBSCRIPTION"
fi
# An image keeps the plan of the marketplace image that it descends from.
if [ -n "$PLAN_NAME" ]; then
	set -- "$@" --plan-publisher "$PLAN_PUBLISHER" --plan-product "$PLAN_PRODUCT" --plan-name "$PLAN_NAME"
fi
exec az sig image-definition create "$@"
