# Frappe (Baltrunas et al., 2015), in the libFM files of the NFM and AFM papers.
data:
  columns:
    label: label
    user: categorical
    item: categorical
    daytime: categorical
    weekday: categorical
    isweekend: categorical
    homework: categorical
    cost: categorical
    weather: categorical
    country: categorical
    city: categorical
