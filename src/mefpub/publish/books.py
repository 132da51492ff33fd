from mefpub.publish.session import Session as Books  # noqa  TRANSITION
