#!/bin/sh
# The same mail and webhook, from any language. Running it again for the same address adds nothing.
# Usage: sh by-curl.sh ADDRESS
set -eu
case $1 in *[!A-Za-z0-9@._+-]*) echo "this script doesn't escape JSON; give a plain address" >&2; exit 2 ;; esac

post() {
    curl --silent --show-error --write-out ' %{http_code}\n' "${GATEWAY:-http://127.0.0.1:8000/stoker}/v1/$1" \
        --header "Authorization: Bearer $STOKER_API_KEY" --header "Idempotency-Key: $2" \
        --header 'Content-Type: application/json' --data "$3"
}

post jobs "welcome-$1" '{"task": "welcome", "args": {"email": "'"$1"'"}}'
post webhooks "created-$1" '{"url": "'"${CRM_URL:-http://127.0.0.1:8781/hooks}"'",
    "payload": {"type": "user.created", "data": {"email": "'"$1"'"}}}'
