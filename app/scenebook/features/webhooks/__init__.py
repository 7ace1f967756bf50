"""Webhooks: releases and change requests, sent on to other systems."""
