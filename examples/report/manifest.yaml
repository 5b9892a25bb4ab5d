name: report
display_name: Text report
description: Reports on a text, with the help of a child bot in a sibling bundle.
