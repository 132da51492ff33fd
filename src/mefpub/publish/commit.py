from mefpub.publish.batch import WINDOW  # noqa  TRANSITION
